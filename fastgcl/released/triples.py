"""``GraphRecommender.triples`` and ``Sampler.choose``, which ``batch_hops`` and ``Sampler.pick`` have replaced."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastgcl import ops
from fastgcl.data import Batch
from fastgcl.models import GraphRecommender, SimGCL, XSimGCL
from fastgcl.models.pooling import Pooling
from fastgcl.models.samplers import IRGAN, MCNS, AdvIR, Contest, Hardest
from fastgcl.released.blends import Blend


class Negatives:
    """One negative per slot: ``pooled`` is ``[slots, D]``, and ``at(hop)`` gives a hop's ``[slots, d]``."""

    def __init__(self, pooled: Tensor, at: Callable[[int], Tensor]) -> None:
        self.pooled, self.at = pooled, at


class Triples:
    """``user`` and ``positive`` are pooled, ``[B, D]``."""

    _own_penalty: tuple[float, float] = (0.0, 0.0)

    def __init__(self, hops: ops.Hops, user: Tensor, positive: Tensor, negatives: Negatives) -> None:
        self.hops, self.user, self.positive, self.negatives = hops, user, positive, negatives

    def bpr(self, batch: Batch, *, squares: float | None = None, norms: float | None = None) -> Tensor:
        """BPR with the model's own penalty, or else with the ones that are given."""
        if squares is None and norms is None:
            squares, norms = self._own_penalty
        first = (
            [self.hops.at(0, batch.users), self.hops.at(0, batch.positives), self.negatives.at(0)] if squares else []
        )
        sides = self.user, self.positive, self.negatives.pooled
        return ops.bpr(*sides, batch.mask, norm_weight=norms or 0.0, l2_weight=squares or 0.0, penalised=first)


def triples(model: Any, batch: Batch) -> Triples:
    if isinstance(model.sampler, IRGAN | AdvIR | MCNS):
        raise ValueError(f"the {type(model.sampler).__name__} sampler does not work with triples; use batch_hops")
    rows, places = model.draw_candidates(batch)
    hops, pooling = model.encode_checked(batch.seed, torch.cat([batch.users, batch.positives, rows])), model.pooling
    user, positive = pooling.read(hops, batch.users), pooling.read(hops, batch.positives)
    found = Triples(hops, user, positive, model.sampler.choose(hops, pooling, batch, user, rows[places]))
    found._own_penalty = (0.0, model.reg) if isinstance(model, SimGCL | XSimGCL) else (model.reg, 0.0)
    return found


def batch_hops(model: Any, batch: Batch) -> list[Tensor]:
    """For a model with a ``triples`` of its own, or a sampler with a ``choose`` of its own."""
    found, view = model.triples(batch), 0 if model.loss_views == 1 else None
    users, positives = (model.all_columns(found.hops.stack(rows, view)) for rows in (batch.users, batch.positives))
    return [users, positives, _unpooled(model, found.negatives)]


def _unpooled(model: GraphRecommender, negatives: Negatives) -> Tensor:
    """Hops that pool to ``negatives.pooled``, and whose hop 0 is ``negatives.at(0)`` where that is penalised."""
    pooled, weights, last = negatives.pooled, model.pooling.weights, model.pooling.used[-1]
    hops = [pooled.new_zeros(len(pooled), model.dim)] * len(weights)
    if model.pooling.concat:
        hops[model.first_hop :] = pooled.split(model.dim, 1)
        return torch.stack(hops)
    if model.reg and not model.first_hop and last:
        hops[0] = negatives.at(0)
    hops[last] = (pooled - weights[0] * hops[0]) / weights[last]
    return torch.stack(hops)


def first(_: object, hops: ops.Hops, pooling: Pooling, batch: Batch, user: Tensor, candidates: Tensor) -> Negatives:
    rows = candidates[:, 0].contiguous()
    return Negatives(pooling.read(hops, rows), lambda hop: hops.at(hop, rows))


def hardest(
    sampler: Hardest, hops: ops.Hops, pooling: Pooling, batch: Batch, user: Tensor, candidates: Tensor
) -> Negatives:
    def whole(rows: Tensor) -> Tensor:
        return hops._shard.all_columns(hops.stack(rows)) if hops._shard else hops.stack(rows)

    if candidates.is_cpu and ops.arguments.readable(candidates):
        rows, places = candidates.unique(return_inverse=True)
    else:
        rows, places = candidates.flatten(), torch.arange(candidates.numel(), device=user.device).view_as(candidates)
    contest = Contest(user, whole(batch.positives), whole(rows), places, batch.seed, pooling, None, batch, rows)
    picked = Hardest.pick(sampler, contest)
    return Negatives(pooling(picked), picked.__getitem__)


def blend(pooling: Pooling, hops: ops.Hops, rows: Tensor, view: int = 0) -> Tensor:
    return Pooling.read(pooling, hops, rows, view).as_subclass(Blend)


def combine(pooling: Pooling, at: Callable[[int], Tensor]) -> Tensor:
    parts = [pooling.weights[hop] * at(hop) for hop in pooling.used]
    return torch.cat(parts, -1) if pooling.concat else sum(parts[1:], parts[0])


def query(pooling: Pooling, pooled: Tensor, hop: int) -> Tensor:
    return pooled.chunk(len(pooling.used), -1)[pooling.used.index(hop)] if pooling.concat else pooled
