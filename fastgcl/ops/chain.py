"""The forward and backward chains of propagation, written once for every backend.

Noise has no gradient, so the backward pass is linear, serves all views at once and needs nothing from the forward
pass. Both chains compute each hop only on the rows that matter, while that is cheaper than computing them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import fusions, kernels, memory
from fastgcl.backends.contract import Dropout, Noise, Term
from fastgcl.graph import Graph
from fastgcl.ops import arguments

MOST_LAYERS = 1024


# One hop's gradient: the sum of terms at some rows, or of whole tables.
Gradient = Sequence[Term] | Sequence[Tensor]


def add_gradient(table: Tensor, gradient: Gradient) -> Tensor:
    if terms := _terms(gradient):
        fusions(table).add_terms(table, terms)
    for part in gradient:
        if isinstance(part, Tensor):
            table.add_(part)
    return table


def row_mask(size: int, rows: Tensor | None) -> Tensor | None:
    """None stands for every row, in and out."""
    if rows is None:
        return None
    mask = rows.new_zeros(size, dtype=torch.bool)
    fusions(mask).mark(mask, rows)
    return mask


def _terms(gradient: Gradient) -> list[Term]:
    return [part for part in gradient if isinstance(part, Term)]


def _with_rows(mask: Tensor | None, gradient: Gradient) -> Tensor | None:
    """Add the rows where a gradient may be other than zero."""
    if mask is None or len(terms := _terms(gradient)) < len(gradient):
        return None
    mark = fusions(mask).mark
    for rows in {id(term.rows): term.rows for term in terms}.values():
        mark(mask, rows)
    return mask


def _sparse_sum(gradient: Gradient, like: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """A gradient as a table, defined only on the rows of the mask that comes with it."""
    table = memory.empty(like.shape, dtype, like.device)
    live = _with_rows(like.new_zeros(like.shape[0], dtype=torch.bool), gradient)
    if live is None:
        return add_gradient(table.zero_(), gradient), None
    fusions(table).add_terms(table, _terms(gradient), fresh=True)
    return table, live


def checked_settings(
    graph: Graph, x: Tensor, layers: int, eps: Any, edge_dropout: float, message_dropout: float, storage: Any
) -> tuple[int, list[float], float, float, bool]:
    """Check what ``propagate`` and ``Propagation`` share. Returns the settings in the order that ``Chain`` takes."""
    arguments.graph("graph", graph)
    if graph.shape[0] != graph.shape[1]:
        raise ValueError(f"the graph has shape {graph.shape}, but propagation needs a square one; see Graph.bipartite")
    arguments.tensor("x", x, (graph.shape[0], "d"), device=graph.device)
    views = [checks.non_negative("eps", one) for one in (eps if isinstance(eps, tuple | list) else [eps])]
    if not views:
        raise ValueError("eps is empty, but it needs one value per view")
    if storage not in (None, x.dtype) and (storage, x.dtype) != (torch.bfloat16, torch.float32):
        raise TypeError(f"storage is {storage}, but it must be {x.dtype} like x, or torch.bfloat16 for a float32 x")
    return (
        checks.whole("layers", layers, 0, MOST_LAYERS),
        views,
        checks.share("edge_dropout", edge_dropout),
        checks.share("message_dropout", message_dropout),
        storage == torch.bfloat16,
    )


@dataclass(frozen=True)
class Chain:
    graph: Graph
    seed: Tensor
    layers: int
    eps: Sequence[float]
    edge_dropout: float
    message_dropout: float
    bfloat16: bool
    first_column: int = 0
    width: int | None = None

    def forward(self, x: Tensor, wanted: Tensor | None) -> list[Tensor]:
        """Hops 0 to L, each ``[views or 1, N, d]`` and defined at least on the rows of the mask ``wanted``."""
        needed = [wanted]
        while len(needed) < self.layers:
            reached = self._reach(needed[-1], x)
            needed.append(None if reached is None or wanted is None else reached.logical_or_(wanted))
        hops = [x.contiguous()[None]]
        operand = hops[0]
        if self.bfloat16 and self.layers:
            operand = memory.empty(operand.shape, torch.bfloat16, x.device).copy_(operand)
        product, width = kernels("product", x).product, self.width or x.shape[1]
        for hop in range(1, self.layers + 1):
            noise = Noise(tuple(self.eps), self.seed, hop, self.first_column, width) if any(self.eps) else None
            operand = product(
                self.graph, operand, needed=needed.pop(), noise=noise, dropout=self._edges(hop), dtype=operand.dtype
            )
            self._drop_messages(operand, hop)
            hops.append(operand)
        return hops

    def backward(self, terms: Sequence[Gradient], x: Tensor) -> Tensor:
        """The gradient to a table like ``x``, from each hop's gradient."""
        top = max((hop for hop, some in enumerate(terms) if some), default=0)
        if top == 0:
            return add_gradient(memory.empty_like(x).zero_(), terms[0])
        table, live = _sparse_sum(terms[top], x, torch.bfloat16 if self.bfloat16 else x.dtype)
        operand, product = table[None], kernels("product", x).product
        self._drop_messages(operand, top)
        del table
        for hop in range(top - 1, 0, -1):
            needed = _with_rows(self._reach(live, x), terms[hop])
            dropout = self._edges(hop + 1, transposed=True)
            operand = product(self.graph.T, operand, needed=needed, live=live, dropout=dropout, dtype=operand.dtype)
            live = needed
            add_gradient(operand[0], terms[hop])
            self._drop_messages(operand, hop)
        table = product(self.graph.T, operand, live=live, dropout=self._edges(1, transposed=True), dtype=x.dtype)
        return add_gradient(table.squeeze_(0), terms[0])

    def _reach(self, mask: Tensor | None, x: Tensor) -> Tensor | None:
        """The rows that the rows of ``mask`` read, or None where it is cheaper to take them all."""
        return None if mask is None else fusions(x).reach(self.graph, mask)

    def _edges(self, hop: int, transposed: bool = False) -> Dropout | None:
        return Dropout(self.edge_dropout, self.seed, hop, transposed) if self.edge_dropout else None

    def _drop_messages(self, x: Tensor, hop: int) -> None:
        if self.message_dropout:
            dropout = Dropout(self.message_dropout, self.seed, hop)
            kernels("drop_messages", x).drop_messages(x, dropout, self.first_column)


def chain_seed(seed: int | Tensor | None, settings: tuple[Any, ...], device: torch.device) -> Tensor:
    """The seed for checked settings. Torch's generator is left alone when nothing is random."""
    _, eps, edge_dropout, message_dropout, _ = settings
    random = any(one > 0 for one in (*eps, edge_dropout, message_dropout))
    return arguments.seed(0 if seed is None and not random else seed, device)
