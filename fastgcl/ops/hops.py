"""Per-hop embeddings that a loss reads a few rows at a time.

Indexing a tensor gives every read a gradient the size of the tensor. Here a read only notes its rows and their
gradient; one node at the root of the autograd graph then adds up all the notes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastgcl import checks
from fastgcl.backends import kernels, memory
from fastgcl.graph import Graph
from fastgcl.ops import arguments
from fastgcl.ops.chain import Chain, Term, add_terms, chain_seed, checked_settings, row_mask
from fastgcl.ops.shard import ColumnShard

Notes = list[list[Term]]


class Hops:
    """Wraps any encoder's output: one ``[N, d]`` tensor per hop."""

    _shard: ColumnShard | None = None
    _computed: Tensor | None = None
    views = 1

    def __init__(self, tables: Sequence[Tensor] | Tensor) -> None:
        tables = list(tables)
        if not tables:
            raise ValueError("there are no hops, but an encoder must yield at least one [N, d] tensor")
        arguments.tensor("hop 0", tables[0], ("N", "d"))
        for hop, table in enumerate(tables):
            arguments.tensor(f"hop {hop}", table, tuple(tables[0].shape), (tables[0].dtype,), tables[0].device)
        self._attach([table.detach().contiguous()[None] for table in tables], tables, _table_gradients)

    def _attach(self, tables: list[Tensor], sources: Sequence[Tensor], gradients: Callable[..., Any]) -> None:
        self._tables = tables
        self._found: dict[tuple[int, int], Tensor] = {}
        self._notes: Notes = [[] for _ in tables]
        self._root = _Root.apply(self._notes, gradients, *sources)

    def __len__(self) -> int:
        return len(self._tables)

    def at(self, hop: int, rows: Tensor, view: int = 0) -> Tensor:
        """One hop at ``rows``, as ``[len(rows), d]``."""
        hop = checks.whole("hop", hop, 0, len(self) - 1)
        return self.pool([float(other == hop) for other in range(len(self))], rows, view)

    def pool(self, weights: Sequence[float], rows: Tensor, view: int = 0) -> Tensor:
        """``Σ weights[l] · hop l`` at ``rows``, as ``[len(rows), d]``."""
        if len(weights) != len(self) or not any(weights):
            raise ValueError(f"weights is {list(weights)}, but it needs {len(self)} values, one per hop, not all 0")
        arguments.tensor("rows", rows, ("rows",), arguments.INTEGERS, self._tables[0].device)
        used = {hop: float(weight) for hop, weight in enumerate(weights) if weight}
        tables = [self._table(hop, view) for hop in used]
        return _Read.apply(self._root, self._notes, tables, used, self._checked("rows", rows), self._shard)

    def scores(self, hop: int, query: Tensor, candidates: Tensor, view: int = 0) -> Tensor:
        """Inner products of ``query`` ``[B, d]`` with one hop at ``candidates`` ``[B, M]``, without gradient."""
        first, shard = self._tables[0], self._shard
        arguments.tensor("query", query, ("B", shard.width if shard else first.shape[2]), (first.dtype,), first.device)
        arguments.tensor("candidates", candidates, (len(query), "M"), arguments.INTEGERS, first.device)
        table = self._table(checks.whole("hop", hop, 0, len(self) - 1), view)
        query = shard.own(query.detach()) if shard else query.detach().contiguous()
        scores = kernels("candidate_scores", query).candidate_scores(
            query, table, self._checked("candidates", candidates)
        )
        return shard.total(scores) if shard else scores

    def _table(self, hop: int, view: int) -> Tensor:
        tables = self._tables[hop]
        return tables[checks.whole("view", view, 0, self.views - 1) % len(tables)]

    def _checked(self, name: str, rows: Tensor) -> Tensor:
        rows = arguments.ids(name, rows, self._tables[0].shape[1])
        if self._computed is None or not arguments.readable(rows):
            return rows
        # A loss reads the same rows at several hops. Holding the tensor keeps its id from being reused.
        key = id(rows), len(self._found) if rows.is_inference() else rows._version
        if key not in self._found and not self._computed.take(rows).all():
            raise ValueError(f"{name} holds a row that was not computed; list it in the Propagation's rows")
        self._found[key] = rows
        return rows


class Propagation(Hops):
    """The hops of ``ops.propagate``, with the same arguments, never stacked. Only ``rows`` may be read.

    The backward chain starts from the rows that were in fact read. With a ``shard``, ``x`` holds this rank's
    columns and every read returns whole rows.
    """

    def __init__(
        self,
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
        shard: ColumnShard | None = None,
    ) -> None:
        settings = checked_settings(graph, x, layers, eps, edge_dropout, message_dropout, storage)
        if rows is not None:
            arguments.tensor("rows", rows, ("rows",), arguments.INTEGERS, x.device)
            rows = arguments.ids("rows", rows, len(x))
        first, width = (shard.first, shard.width) if shard else (0, None)
        chain = Chain(graph, chain_seed(seed, settings, x.device), *settings, first, width)
        self.views, self._shard, self._computed = len(chain.eps), shard, row_mask(len(x), rows)
        self._attach(chain.forward(x.detach(), self._computed), [x], partial(_chain_gradient, chain))


def _table_gradients(notes: Notes, tables: Sequence[Tensor]) -> list[Tensor | None]:
    return [
        add_terms(memory.empty_like(table).zero_(), terms) if terms else None
        for table, terms in zip(tables, notes, strict=True)
    ]


def _chain_gradient(chain: Chain, notes: Notes, sources: Sequence[Tensor]) -> list[Tensor | None]:
    return [chain.backward(notes, sources[0])]


class _Root(torch.autograd.Function):
    """Every read depends on this node's output, so autograd reaches it after all of them."""

    @staticmethod
    def forward(ctx: Any, notes: Notes, gradients: Callable[..., Any], *sources: Tensor) -> Tensor:
        ctx.notes, ctx.gradients, ctx.sources = notes, gradients, sources
        ctx.set_materialize_grads(False)
        return sources[0].new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor | None) -> tuple[Tensor | None, ...]:
        notes = list(ctx.notes)
        ctx.notes[:] = [[] for _ in notes]
        return None, None, *ctx.gradients(notes, ctx.sources)


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        root: Tensor,
        notes: Notes,
        tables: list[Tensor],
        weights: dict[int, float],
        rows: Tensor,
        shard: ColumnShard | None,
    ) -> Tensor:
        ctx.notes, ctx.weights, ctx.rows, ctx.shard = notes, weights, rows, shard
        values = kernels("gather", root).gather(tables, list(weights.values()), rows)
        return shard.whole(values) if shard else values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, ...]:
        # Every rank computes the same loss, so each already holds the gradient of its own columns.
        gradient = ctx.shard.own(gradient) if ctx.shard else gradient.contiguous()
        for hop, weight in ctx.weights.items():
            ctx.notes[hop].append(Term(ctx.rows, gradient, weight))
        return (None,) * 6
