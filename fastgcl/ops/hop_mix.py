"""MixGCF's positive mixing and hop mixing."""

from typing import Any

import torch
from torch import Tensor

from fastgcl import rng
from fastgcl.backends import fused_kernels, kernels, memory
from fastgcl.backends.contract import PermutedTable
from fastgcl.ops import arguments
from fastgcl.ops.hops import Hops, takes_sparse_gradient
from fastgcl.ops.registry import first_order, full_precision, register, traceable_kernels


@full_precision
def hop_mix(
    query: Tensor,
    positive: Tensor,
    table: Tensor | Hops,
    candidates: Tensor,
    alpha: Tensor | None = None,
    *,
    seed: int | Tensor | None = None,
) -> Tensor:
    """At each hop, the hardest of ``alpha · positive + (1 - alpha) · table[candidate]``, as ``[H, B·K, d]``.

    ``query`` is ``[B, d]``, or one for each hop as ``[H, B, d]`` or ``[B, H·d]``. ``positive`` is ``[H, B, d]`` and
    ``table`` ``[H, N, d]``. ``candidates`` is ``[B·K, M]``, for K negatives a pair, or ``[H, B·K, M]``. ``alpha`` is
    ``[H, B·K]`` in [0, 1), or else is drawn from ``seed``. The hardest has the largest inner product with the query;
    ties go to the first. The choice, and so the query, carries no gradient.

    ``table`` may also be a ``Propagation`` or other ``Hops``, whose rows are then scored where they lie, with no copy.
    """
    arguments.tensor("positive", positive, ("H", "B", "d"))
    (hops, pairs, width), like = positive.shape, ((positive.dtype,), positive.device)
    if isinstance(query, Tensor) and query.shape == (pairs, hops * width):
        query = query.unflatten(1, (hops, width)).transpose(0, 1)
    arguments.tensor("query", query, (*_per_hop(query, hops), pairs, width), *like)
    if not isinstance(table, Hops):
        arguments.tensor("table", table, (hops, "N", width), *like)
    elif len(table) != hops:
        raise ValueError(f"table has {len(table)} hops, but positive has {hops}")
    arguments.tensor("candidates", candidates, (*_per_hop(candidates, hops), "B·K", "M"), arguments.INTEGERS, like[1])
    slots, count = candidates.shape[-2:]
    if count < 1:
        raise ValueError("candidates has no columns, but M must be at least 1")
    if slots != pairs:
        if not pairs or slots % pairs:
            raise ValueError(f"candidates has shape {list(candidates.shape)}, but each of {pairs} pairs needs K rows")
        query, positive = (x.repeat_interleave(slots // pairs, -2) for x in (query, positive))
    if alpha is None:
        alpha = draw_alpha(hops, slots, seed, positive)
    else:
        arguments.tensor("alpha", alpha, (hops, slots), *like)
        if isinstance(table, Hops):  # the registered op checks it for a tensor
            _check_alpha(alpha)
    if isinstance(table, Hops):
        winners = table.hardest(dict(enumerate(query.expand_as(positive))), candidates)
        return torch.lerp(table.stack(winners), positive, alpha[:, :, None])
    return _op(query.detach(), positive, table, candidates, alpha)[0]


def draw_alpha(hops: int, slots: int, seed: int | Tensor | None, like: Tensor) -> Tensor:
    """The positive's share in each negative at each hop, uniform in (0, 1)."""
    uniform = traceable_kernels(like).uniform
    return uniform(arguments.seed(seed, like.device), rng.Stream.MIXING, hops, slots, like.dtype)


def _check_alpha(alpha: Tensor) -> None:
    if arguments.checked_now(alpha) and len(bad := alpha[~((alpha >= 0) & (alpha < 1))]):
        raise ValueError(f"alpha holds {bad[0].item()}, but it must be at least 0 and below 1")


def _per_hop(x: Any, hops: int) -> tuple[int, ...]:
    return (hops,) if isinstance(x, Tensor) and x.dim() == 3 else ()


def _run(
    query: Tensor, positive: Tensor, table: Tensor, candidates: Tensor, alpha: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Mixing keeps the candidates' order while alpha is below 1, so only the winner is mixed."""
    hops, nodes, _ = table.shape
    candidates = arguments.ids("candidates", candidates, nodes)
    _check_alpha(alpha)
    if not hops:
        return positive.clone(), candidates.new_empty(alpha.shape), positive.clone()
    table, hardest = table.contiguous(), fused_kernels(table).hardest
    queries, tables = query.contiguous().expand_as(positive).unbind(), [*map(PermutedTable, table)]
    if candidates.dim() == 2:
        winners = hardest(queries, tables, candidates)
    else:
        winners = torch.cat([hardest([queries[hop]], [tables[hop]], candidates[hop]) for hop in range(hops)])
    rows = winners + nodes * torch.arange(hops, device=table.device)[:, None]
    chosen = kernels("gather", table).gather([table.flatten(0, 1)], [1.0], rows.flatten()).view(positive.shape)
    return torch.lerp(chosen, positive, alpha[:, :, None], out=torch.empty_like(chosen)), winners, chosen


def _fake(
    query: Tensor, positive: Tensor, table: Tensor, candidates: Tensor, alpha: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    winners = candidates.new_empty(alpha.shape, dtype=torch.int64)
    return positive.new_empty(positive.shape), winners, positive.new_empty(positive.shape)


def _run_backward(gradient: Tensor, winners: Tensor, nodes: int) -> Tensor:
    winners = arguments.ids("winners", winners, nodes)
    out = memory.empty((len(gradient), nodes, gradient.shape[2]), gradient.dtype, gradient.device).zero_()
    for table, rows, values in zip(out, winners, gradient, strict=True):
        kernels("scatter_add", table).scatter_add(table, rows, values.contiguous(), 1.0)
    return out


def _sparse_backward(gradient: Tensor, winners: Tensor, nodes: int) -> Tensor:
    """``_run_backward`` without the zeros, which are nearly all of it."""
    hops, _, width = gradient.shape
    places = torch.stack([torch.arange(hops)[:, None].expand_as(winners), winners]).flatten(1)
    return torch.sparse_coo_tensor(places, gradient.flatten(0, 1), (hops, nodes, width), check_invariants=False)


def _fake_backward(gradient: Tensor, winners: Tensor, nodes: int) -> Tensor:
    return gradient.new_empty(gradient.shape[0], nodes, gradient.shape[2])


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    _, positive, table, _, alpha = inputs
    ctx.nodes, ctx.to_table = table.shape[1], _sparse_backward if takes_sparse_gradient(table) else _backward_op
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(positive, alpha, *output[1:])


@first_order
def _backward(ctx: Any, gradient: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return (None,) * 5
    positive, alpha, winners, chosen = ctx.saved_tensors
    to_positive = gradient * alpha[:, :, None]
    with arguments.checking_by(arguments.trust):  # the forward pass chose the winners
        to_table = ctx.to_table(gradient - to_positive, winners, ctx.nodes) if ctx.needs_input_grad[2] else None
    to_alpha = (gradient * (positive - chosen)).sum(2) if ctx.needs_input_grad[4] else None
    return None, to_positive, to_table, None, to_alpha


_op = register("hop_mix", _run, _fake)
_backward_op = register("hop_mix_backward", _run_backward, _fake_backward)
torch.library.register_autograd(_op, _backward, setup_context=_remember)
