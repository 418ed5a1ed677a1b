"""MixGCF's positive mixing and hop mixing."""

from typing import Any

import torch
from torch import Tensor

from fastgcl.backends import fusions, kernels, memory
from fastgcl.backends.contract import Placed
from fastgcl.ops import arguments
from fastgcl.ops.registry import register


def hop_mix(query: Tensor, positive: Tensor, table: Tensor, candidates: Tensor, alpha: Tensor) -> Tensor:
    """At each hop, the hardest of ``alpha · positive + (1 - alpha) · table[candidate]``, as ``[H, B, d]``.

    ``query`` is ``[B, d]`` or ``[H, B, d]``, ``positive`` ``[H, B, d]``, ``table`` ``[H, N, d]``, ``candidates``
    ``[B, M]`` and ``alpha`` ``[H, B]`` in [0, 1). The hardest has the largest inner product with the query; ties go
    to the first. The choice, and so the query, carries no gradient.
    """
    arguments.tensor("positive", positive, ("H", "B", "d"))
    (hops, batch, width), like = positive.shape, ((positive.dtype,), positive.device)
    per_hop = isinstance(query, Tensor) and query.dim() == 3
    arguments.tensor("query", query, (hops, batch, width) if per_hop else (batch, width), *like)
    arguments.tensor("table", table, (hops, "N", width), *like)
    arguments.tensor("alpha", alpha, (hops, batch), *like)
    arguments.tensor("candidates", candidates, (batch, "M"), arguments.INTEGERS, positive.device)
    if candidates.shape[1] < 1:
        raise ValueError("candidates has no columns, but M must be at least 1")
    return _op(query.detach(), positive, table, candidates, alpha)[0]


def _run(
    query: Tensor, positive: Tensor, table: Tensor, candidates: Tensor, alpha: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Mixing keeps the candidates' order while alpha is below 1, so only the winner is mixed."""
    candidates = arguments.ids("candidates", candidates, table.shape[1])
    if arguments.readable(alpha) and len(bad := alpha[~((alpha >= 0) & (alpha < 1))]):
        raise ValueError(f"alpha holds {bad[0].item()}, but it must be at least 0 and below 1")
    chosen, tables = positive.new_empty(positive.shape), [rows.contiguous() for rows in table]
    if not tables:
        return positive.clone(), candidates.new_empty(alpha.shape), chosen
    winners = fusions(table).hardest(
        query.contiguous().expand_as(positive).unbind(), [*map(Placed, tables)], candidates
    )
    for hop, rows in enumerate(tables):
        chosen[hop] = kernels("gather", rows).gather([rows], [1.0], winners[hop])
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


def _fake_backward(gradient: Tensor, winners: Tensor, nodes: int) -> Tensor:
    return gradient.new_empty(gradient.shape[0], nodes, gradient.shape[2])


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    _, positive, table, _, alpha = inputs
    ctx.nodes = table.shape[1]
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(positive, alpha, *output[1:])


def _backward(ctx: Any, gradient: Tensor, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    positive, alpha, winners, chosen = ctx.saved_tensors
    to_positive = gradient * alpha[:, :, None]
    to_table = _backward_op(gradient - to_positive, winners, ctx.nodes) if ctx.needs_input_grad[2] else None
    to_alpha = (gradient * (positive - chosen)).sum(2) if ctx.needs_input_grad[4] else None
    return None, to_positive, to_table, None, to_alpha


_op = register("hop_mix", _run, _fake)
_backward_op = register("hop_mix_backward", _run_backward, _fake_backward)
torch.library.register_autograd(_op, _backward, setup_context=_remember)
