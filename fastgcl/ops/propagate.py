"""Several hops of propagation with sign-aligned noise, as one tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastgcl.backends import fusions, memory
from fastgcl.backends.contract import Term
from fastgcl.graph import Graph
from fastgcl.ops import arguments
from fastgcl.ops.chain import Chain, Gradient, chain_seed, checked_settings, row_mask
from fastgcl.ops.registry import register


def propagate(
    graph: Graph,
    x: Tensor,
    layers: int,
    eps: float | Sequence[float] = 0.0,
    seed: int | Tensor | None = None,
    rows: Tensor | None = None,
    *,
    edge_dropout: float = 0.0,
    message_dropout: float = 0.0,
    storage: torch.dtype | None = None,
) -> Tensor:
    """Hops 0 to ``layers`` of ``x`` ``[N, d]``, as ``[layers + 1, len(rows), d]``; every row if ``rows`` is None.

    Each hop is ``graph @ previous``, plus noise of length ``eps`` per row that keeps the row's signs. A sequence of
    ``eps`` gives one view each, on a leading axis. Without a ``seed``, each call draws fresh noise.
    ``storage=torch.bfloat16`` holds the hops in half the memory between products; sums stay float32.
    """
    settings = checked_settings(graph, x, layers, eps, edge_dropout, message_dropout, storage)
    if rows is not None:
        arguments.tensor("rows", rows, ("rows",), arguments.INTEGERS, x.device)
    views = _op(graph.indptr, graph.indices, graph.values, x, rows, chain_seed(seed, settings, x.device), *settings)
    return views if isinstance(eps, tuple | list) else views.squeeze(0)


def _run(
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    x: Tensor,
    rows: Tensor | None,
    seed: Tensor,
    layers: int,
    eps: Sequence[float],
    edge_dropout: float,
    message_dropout: float,
    bfloat16: bool,
) -> Tensor:
    graph = Graph.owning(indptr, indices, values, len(x))
    if rows is not None:
        rows = arguments.ids("rows", rows, len(x))
    chain = Chain(graph, seed, layers, eps, edge_dropout, message_dropout, bfloat16)
    views = chain.forward(x, row_mask(len(x), rows), whole=rows is None)
    out = memory.empty((len(eps), layers + 1, len(x if rows is None else rows), x.shape[1]), x.dtype, x.device)
    for view, hops in enumerate(views):
        for hop, (table, places) in enumerate(hops):
            out[view, hop] = table if rows is None else fusions(x).gather_terms([Term(rows, table, places=places)])
    return out


def _fake(indptr: Tensor, indices: Tensor, values: Tensor, x: Tensor, rows: Tensor | None, *rest: Any) -> Tensor:
    _, layers, eps = rest[:3]
    return x.new_empty(len(eps), layers + 1, (x if rows is None else rows).shape[0], x.shape[1])


def _run_backward(
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    gradient: Tensor,
    rows: Tensor | None,
    seed: Tensor,
    edge_dropout: float,
    message_dropout: float,
    bfloat16: bool,
) -> Tensor:
    nodes = len(indptr) - 1
    graph = Graph.owning(indptr, indices, values, nodes)
    terms: list[Gradient] = [hop.unbind() for hop in gradient.unbind(1)]
    if rows is not None:
        rows = arguments.ids("rows", rows, nodes)
        terms = [[Term(rows, view.contiguous()) for view in hop] for hop in gradient.unbind(1)]
    chain = Chain(graph, seed, len(terms) - 1, (), edge_dropout, message_dropout, bfloat16)
    return chain.backward(terms, gradient.new_empty(()).expand(nodes, gradient.shape[3]))


def _fake_backward(indptr: Tensor, indices: Tensor, values: Tensor, gradient: Tensor, *rest: Any) -> Tensor:
    return gradient.new_empty(indptr.shape[0] - 1, gradient.shape[3])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    indptr, indices, values, _, rows, seed, _, _, *ctx.settings = inputs
    ctx.save_for_backward(indptr, indices, values, rows, seed)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    *csr, rows, seed = ctx.saved_tensors
    return None, None, None, _backward_op(*csr, gradient, rows, seed, *ctx.settings), *[None] * 7


_op = register("propagate", _run, _fake)
_backward_op = register("propagate_backward", _run_backward, _fake_backward)
torch.library.register_autograd(_op, _backward, setup_context=_remember)
