"""Negative samplers. Each works with any encoder that yields an embedding per hop."""

import torch
from torch import Tensor

from fastgcl import checks, ops, rng
from fastgcl.backends import fusions
from fastgcl.backends.composite import best_of
from fastgcl.data import Batch
from fastgcl.graph import Graph
from fastgcl.models.pooling import Pooling
from fastgcl.models.triples import Negatives
from fastgcl.ops import Blend, Hops, Read

SAMPLERS = ("uniform", "popularity", "dns", "mixgcf")


class Sampler:
    """Uniform over the items that a user has not seen. Override ``draw``, ``choose`` or both for another rule."""

    candidates = 1

    def draw(self, train: Graph, users: Tensor, count: int, seed: Tensor) -> Tensor:
        """``[B, count]`` items, none of them a train item of its user."""
        return ops.sample_negatives(train, users, count, seed)

    def choose(self, hops: Hops, pooling: Pooling, batch: Batch, user: Tensor, candidates: Tensor) -> Negatives:
        """Make each slot's negative for ``user`` ``[B, D]`` from its ``candidates`` ``[slots, M]``, table rows."""
        rows = candidates[:, 0].contiguous()
        return Negatives(pooling.blend(hops, rows), lambda hop: hops.blend([Read(hop, rows)]))


class Popularity(Sampler):
    """Unseen items in proportion to ``popularity ** 0.75``."""

    def draw(self, train: Graph, users: Tensor, count: int, seed: Tensor) -> Tensor:
        # Lay the items' weights end to end, cut out the user's own, and find the item under a random point.
        ends, seen_before, gaps = train.derived(_popularity_line)
        first, last = train.indptr[users, None], train.indptr[users + 1, None]
        unseen = ends[-1] - (seen_before[last] - seen_before[first])
        high, low = rng.grid(rng.stream_key(seed, rng.Stream.NEGATIVES), len(users), 2 * count).chunk(2, 1)
        point = (high << 30 | low >> 2) % unseen.clamp(min=1)
        passed = torch.searchsorted(gaps, users[:, None] * ends[-1] + point, right=True)
        return torch.searchsorted(ends, point + seen_before[passed] - seen_before[first], right=True)


def _popularity_line(train: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """Running totals of whole-number weights: over items, over train pairs, and of unseen weight before each pair."""
    users, items = train.pairs()
    weights = torch.bincount(items, minlength=train.shape[1]).double() ** 0.75
    # An item with no train pair keeps the least weight, so a user who has all the others still gets a negative.
    weights = (weights * (2.0**61 / train.shape[0] / weights.sum()).clamp(max=2**20)).long().clamp(min=1)
    ends = weights.cumsum(0)
    seen_before = torch.nn.functional.pad(weights[items].cumsum(0), (1, 0))
    unseen_before = (ends - weights)[items] - (seen_before[:-1] - seen_before[train.indptr[users]])
    return ends, seen_before, users.long() * ends[-1] + unseen_before


class Hardest(Sampler):
    """The best-scoring of M candidates: MixGCF with both kinds of mixing on, and DNS with both off."""

    def __init__(self, candidates: int, positive_mixing: bool, hop_mixing: bool) -> None:
        self.candidates, self.positive_mixing, self.hop_mixing = candidates, positive_mixing, hop_mixing

    def choose(self, hops: Hops, pooling: Pooling, batch: Batch, user: Tensor, candidates: Tensor) -> Negatives:
        each = len(candidates) // len(user)
        user, positives = (x.repeat_interleave(each, 0) if each > 1 else x for x in (user.detach(), batch.positives))
        shape = len(hops), len(user)
        if self.positive_mixing:
            alpha = fusions(user).uniform(batch.seed, rng.Stream.MIXING, *shape, user.dtype)
        else:
            alpha = user.new_zeros(shape)
        shares, rests = alpha.unbind(), (1 - alpha).unbind()

        # Mixing keeps the order of a hop's candidates, so only the winner is mixed.
        def winners(some: list[int]) -> dict[int, Tensor]:
            best = hops.hardest({hop: pooling.query(user, hop) for hop in some}, candidates)
            return dict(zip(some, best.unbind(), strict=True))

        if self.hop_mixing:
            chosen = winners(pooling.used)
        else:
            parts = [
                pooling.weights[hop] * rests[hop][:, None] * hops.scores(hop, pooling.query(user, hop), candidates)
                for hop in pooling.used
            ]
            chosen = dict.fromkeys(range(len(hops)), best_of(sum(parts[1:], parts[0]), candidates))

        def reads(hop: int, weight: float = 1.0) -> list[Read]:
            if hop not in chosen:
                chosen.update(winners([hop]))
            if not self.positive_mixing:
                return [Read(hop, chosen[hop], weight)]
            return [Read(hop, chosen[hop], weight, rests[hop]), Read(hop, positives, weight, shares[hop])]

        def at(hop: int) -> Blend:
            return hops.blend(reads(hop))

        if pooling.concat:
            return Negatives(pooling.combine(lambda hop: at(hop).tensor()), at)
        return Negatives(hops.blend([read for hop in pooling.used for read in reads(hop, pooling.weights[hop])]), at)


def make_sampler(sampler: str | Sampler, candidates: int, positive_mixing: bool, hop_mixing: bool) -> Sampler:
    candidates = checks.whole("candidates", candidates, 1)
    if not (positive_mixing and hop_mixing) and sampler != "mixgcf":
        raise ValueError(f"positive_mixing and hop_mixing are switches of the mixgcf sampler, not of {sampler!r}")
    if isinstance(sampler, Sampler):
        return sampler
    match checks.one_of("sampler", sampler, SAMPLERS):
        case "uniform":
            return Sampler()
        case "popularity":
            return Popularity()
        case "dns":
            return Hardest(candidates, False, False)
    return Hardest(candidates, positive_mixing, hop_mixing)
