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
from fastgcl.backends.contract import Dropout, Layout, Noise, Placed, Term
from fastgcl.graph import Graph
from fastgcl.ops import arguments

MOST_LAYERS = 1024


# One hop's gradient: the sum of terms at some rows, or of whole tables.
Gradient = Sequence[Term] | Sequence[Tensor]


def add_gradient(to: Placed, gradient: Gradient) -> Tensor:
    """A whole table cannot be added to one with places."""
    table = to.table
    if terms := _terms(gradient):
        fusions(table).add_terms(to, terms)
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


def _sparse_sum(
    gradient: Gradient, like: Tensor, dtype: torch.dtype, places: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """A gradient as a table, defined only on the rows of the mask that comes with it."""
    table = memory.empty(like.shape, dtype, like.device)
    live = _with_rows(like.new_zeros(like.shape[0], dtype=torch.bool), gradient)
    if live is None:
        return add_gradient(Placed(table.zero_()), gradient), None
    fusions(table).add_terms(Placed(table, places), _terms(gradient), fresh=True)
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

    def forward(self, x: Tensor, wanted: Tensor | None, whole: bool = False) -> list[list[Placed]]:
        """Each view's hops 0 to L, ``[N, d]`` and defined at least on the rows of the mask ``wanted``.

        With ``whole``, none has places.
        """
        needed = [wanted]
        while len(needed) < self.layers:
            reached = self._reach(needed[-1], x)
            needed.append(None if reached is None or wanted is None else reached.logical_or_(wanted))
        layout = None if whole or not self.layers else self._layout(self.graph, x)
        x, hops = x.contiguous(), []
        operand = x[None]
        if self.bfloat16 and self.layers:
            operand = memory.empty(operand.shape, torch.bfloat16, x.device).copy_(operand)
        width = self.width or x.shape[1]
        for hop in range(1, self.layers + 1):
            noise = Noise(tuple(self.eps), self.seed, hop, self.first_column, width) if any(self.eps) else None
            options: dict[str, Any] = {"needed": needed.pop(), "noise": noise, "dtype": operand.dtype}
            if layout:
                operand = layout.product(operand, (hop > 1, True), **options)
            else:
                operand = kernels("product", x).product(self.graph, operand, dropout=self._edges(hop), **options)
                self._drop_messages(operand, hop)
            hops.append(operand)
        places = layout.places if layout else None
        # Views with no noise share their hops.
        return [
            [Placed(x), *(Placed(hop[view % hop.shape[0]], places) for hop in hops)] for view in range(len(self.eps))
        ]

    def backward(self, terms: Sequence[Gradient], x: Tensor) -> Tensor:
        """The gradient to a table like ``x``, from each hop's gradient."""
        top = max((hop for hop, some in enumerate(terms) if some), default=0)
        if top == 0:
            return add_gradient(Placed(memory.empty_like(x).zero_()), terms[0])
        graph, stored = self.graph.T, torch.bfloat16 if self.bfloat16 else x.dtype
        layout = self._layout(graph, x) if all(len(_terms(some)) == len(some) for some in terms) else None
        places = layout.places if layout else None
        table, live = _sparse_sum(terms[top], x, stored, places)
        operand = table[None]
        for hop in reversed(range(top)):
            self._drop_messages(operand, hop + 1)
            needed = _with_rows(self._reach(live, x), terms[hop]) if hop else None
            options: dict[str, Any] = {"needed": needed, "live": live, "dtype": stored if hop else x.dtype}
            if layout:
                operand = layout.product(operand, (True, hop > 0), **options)
            else:
                dropout = self._edges(hop + 1, transposed=True)
                operand = kernels("product", x).product(graph, operand, dropout=dropout, **options)
            table, live = operand[0] if hop else operand.squeeze_(0), needed
            add_gradient(Placed(table, places if hop else None), terms[hop])
        return table

    def _layout(self, graph: Graph, x: Tensor) -> Layout | None:
        """Dropout draws by a row's number, which a layout hides."""
        return None if self.edge_dropout or self.message_dropout else fusions(x).layout(graph)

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
