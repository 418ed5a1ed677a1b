"""The forward and backward chains of propagation, written once for every backend.

Noise has no gradient, so the backward pass is linear, serves all views at once and needs nothing from the forward
pass. Both chains compute each hop only on the rows that matter, while that is cheaper than computing them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import choose, kernels, memory
from fastgcl.backends.contract import Dropout, Noise
from fastgcl.graph import Graph
from fastgcl.ops import arguments

MOST_LAYERS = 1024


class Term(NamedTuple):
    """A part of one hop's gradient: ``weight · values`` at ``rows``, or at every row if that is None."""

    rows: Tensor | None
    values: Tensor
    weight: float = 1.0


def add_terms(table: Tensor, terms: Sequence[Term]) -> Tensor:
    for rows, values, weight in terms:
        if rows is None:
            table.add_(values, alpha=weight)
        else:
            kernels("scatter_add", table).scatter_add(table, rows, values.contiguous(), weight)
    return table


def row_mask(size: int, first: Tensor | None, *others: Tensor | None) -> Tensor | None:
    """The union of some lists of rows. None stands for every row, in and out."""
    return None if first is None else _with_rows(first.new_zeros(size, dtype=torch.bool), first, *others)


def _with_rows(mask: Tensor | None, *subsets: Tensor | None) -> Tensor | None:
    for rows in subsets:
        if mask is None or rows is None:
            return None
        mask.index_fill_(0, rows, True)
    return mask


def _sparse_sum(terms: Sequence[Term], shape: Sequence[int], dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The sum of the terms, defined only on the rows of the mask that comes with it."""
    table = memory.empty(shape, dtype, terms[0].values.device)
    live = row_mask(shape[0], *(term.rows for term in terms))
    if live is None:
        table.zero_()
    for rows in {id(term.rows): term.rows for term in terms if term.rows is not None}.values():
        table.index_fill_(0, rows, 0)
    return add_terms(table, terms), live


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

    def backward(self, terms: Sequence[Sequence[Term]], x: Tensor) -> Tensor:
        """The gradient to a table like ``x``, from the terms of each hop's gradient."""
        top = max((hop for hop, some in enumerate(terms) if some), default=0)
        if top == 0:
            return add_terms(memory.empty_like(x).zero_(), terms[0])
        table, live = _sparse_sum(terms[top], x.shape, torch.bfloat16 if self.bfloat16 else x.dtype)
        operand, product = table[None], kernels("product", x).product
        self._drop_messages(operand, top)
        del table
        for hop in range(top - 1, 0, -1):
            needed = _with_rows(self._reach(live, x), *(term.rows for term in terms[hop]))
            dropout = self._edges(hop + 1, transposed=True)
            operand = product(self.graph.T, operand, needed=needed, live=live, dropout=dropout, dtype=operand.dtype)
            live = needed
            add_terms(operand[0], terms[hop])
            self._drop_messages(operand, hop)
        table = product(self.graph.T, operand, live=live, dropout=self._edges(1, transposed=True), dtype=x.dtype)
        return add_terms(table.squeeze_(0), terms[0])

    def _reach(self, mask: Tensor | None, x: Tensor) -> Tensor | None:
        """The rows that the rows of ``mask`` read, or None where it is cheaper to take them all."""
        if mask is None or choose("product", x.device, x.dtype).backend != "cpu":
            return None
        from fastgcl.backends import cpu

        return cpu.reach(self.graph, mask)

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
