"""Per-hop embeddings that a loss reads a few rows at a time.

Indexing a tensor gives every read a gradient the size of the tensor. Here a read only notes its rows and their
gradient; one node at the root of the autograd graph then adds up all the notes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastgcl import checks
from fastgcl.backends import composite, fusions, memory
from fastgcl.backends.contract import Placed
from fastgcl.graph import Graph
from fastgcl.ops import arguments
from fastgcl.ops.blend import Blend, Notes, Read, Route
from fastgcl.ops.chain import Chain, add_gradient, chain_seed, checked_settings, row_mask
from fastgcl.ops.shard import ColumnShard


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
        self._attach([[Placed(table.detach().contiguous()) for table in tables]], tables, _table_gradients)

    def _attach(self, views: list[list[Placed]], sources: Sequence[Tensor], gradients: Callable[..., Any]) -> None:
        self._views, self._first = views, views[0][0].table
        self._notes: Notes = [[] for _ in views[0]]
        self._root = _Root.apply(self._notes, gradients, *sources)

    def __len__(self) -> int:
        return len(self._notes)

    def at(self, hop: int, rows: Tensor, view: int = 0) -> Tensor:
        """One hop at ``rows``, as ``[len(rows), d]``."""
        return self.blend([Read(hop, rows)], view).tensor()

    def pool(self, weights: Sequence[float], rows: Tensor, view: int = 0) -> Tensor:
        """``Σ weights[l] · hop l`` at ``rows``, as ``[len(rows), d]``."""
        if len(weights) != len(self) or not any(weights):
            raise ValueError(f"weights is {list(weights)}, but it needs {len(self)} values, one per hop, not all 0")
        return self.blend([Read(hop, rows, weight) for hop, weight in enumerate(weights) if weight], view).tensor()

    def blend(self, reads: Sequence[Read], view: int = 0) -> Blend:
        """The sum of reads of equal length. It is gathered when a loss or ``Blend.tensor`` asks for it."""
        if not reads:
            raise ValueError("reads is empty, but a blend needs at least one")
        first, checked, known = self._first, list[Read](), dict[int, Tensor]()
        for hop, given, weight, shares in reads:
            if (rows := known.get(id(given))) is None:
                count = checked[0].rows.numel() if checked else "rows"
                arguments.tensor("rows", given, (count,), arguments.INTEGERS, first.device)
                rows = known[id(given)] = arguments.ids("rows", given, first.shape[0], self._computed)
            if shares is not None:
                arguments.tensor("shares", shares, (rows.numel(),), (first.dtype,), first.device)
                shares = shares.detach().contiguous()
            checked.append(Read(self._hop(hop), rows, float(weight), shares))
        return Blend(self._root, self._view(view), Route(self._notes, checked, self._shard))

    def scores(self, hop: int, query: Tensor, candidates: Tensor, view: int = 0) -> Tensor:
        """Inner products of ``query`` ``[B, d]`` with one hop at ``candidates`` ``[B, M]``, without gradient."""
        (query,), (table,), candidates = self._contest({hop: query}, candidates, view)
        scores = composite.scores(query, table, candidates)
        return self._shard.total(scores) if self._shard else scores

    def hardest(self, queries: Mapping[int, Tensor], candidates: Tensor, view: int = 0) -> Tensor:
        """For each hop's query, the first of ``candidates`` with the best of the ``scores``: ``[len(queries), B]``."""
        own, tables, candidates = self._contest(queries, candidates, view)
        if not own or not candidates.shape[1]:
            raise ValueError(f"there are {len(own)} queries and {candidates.shape[1]} candidates, but neither may be 0")
        if self._shard:
            totals = [self.scores(hop, query, candidates, view) for hop, query in queries.items()]
            return torch.stack([composite.best_of(scores, candidates) for scores in totals])
        return fusions(own[0]).hardest(own, tables, candidates)

    def _contest(
        self, queries: Mapping[int, Tensor], candidates: Tensor, view: int
    ) -> tuple[list[Tensor], list[Placed], Tensor]:
        """The checked queries, their tables and the candidates, as the kernels take them."""
        first, shard = self._first, self._shard
        arguments.tensor("candidates", candidates, ("B", "M"), arguments.INTEGERS, first.device)
        shape = candidates.shape[0], shard.width if shard else first.shape[1]
        for query in queries.values():
            arguments.tensor("query", query, shape, (first.dtype,), first.device)
        own = [shard.own(query.detach()) if shard else query.detach().contiguous() for query in queries.values()]
        tables = self._view(view)
        candidates = arguments.ids("candidates", candidates, first.shape[0], self._computed)
        return own, [tables[self._hop(hop)] for hop in queries], candidates

    def _view(self, view: int) -> list[Placed]:
        return self._views[checks.whole("view", view, 0, self.views - 1)]

    def _hop(self, hop: int) -> int:
        return checks.whole("hop", hop, 0, len(self._notes) - 1)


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
        add_gradient(Placed(memory.empty_like(table).zero_()), terms) if terms else None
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
