"""Rows of a ``Hops`` that are named but not yet gathered, and how gradients get back from them.

A loss kernel gives its gradients with its value. Those of a blend go straight into the notes of its ``Hops``, so no
op of autograd has to pass over the rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastgcl.backends import fusions
from fastgcl.backends.contract import Placed, Term
from fastgcl.ops import arguments
from fastgcl.ops.shard import ColumnShard

# For each hop, the terms of its gradient.
Notes = list[list[Term]]


class Read(NamedTuple):
    """One hop at ``rows``, times ``weight``, and each row times its one of ``shares``, which carry no gradient."""

    hop: int
    rows: Tensor
    weight: float = 1.0
    shares: Tensor | None = None


class Route(NamedTuple):
    """A blend's way back. It holds no table, so the hops are freed before the backward pass."""

    notes: Notes
    reads: Sequence[Read]
    shard: ColumnShard | None

    def send(self, gradient: Tensor, scale: float = 1.0) -> None:
        # Every rank computes the same loss, so each already holds the gradient of its own columns.
        gradient = self.shard.own(gradient) if self.shard else gradient.contiguous()
        for hop, rows, weight, shares in self.reads:
            self.notes[hop].append(Term(rows, gradient, weight * scale, shares))


class Blend:
    """A sum of reads, ``[len(rows), d]``, from ``Hops.blend``. ``bpr`` and ``info_nce`` take it for a tensor."""

    def __init__(self, root: Tensor, tables: Sequence[Placed], route: Route) -> None:
        self._root, self._tables, self._route = root, tables, route
        self._tensor: Tensor | None = None

    def tensor(self) -> Tensor:
        """The rows, with autograd. From now on the blend stands for this tensor."""
        if self._tensor is None:
            self._tensor = _Gather.apply(self._root, self)
        return self._tensor

    def _gather(self) -> Tensor:
        _, reads, shard = self._route
        tables = self._tables
        terms = [
            Term(rows, tables[hop].table, weight, shares, tables[hop].places) for hop, rows, weight, shares in reads
        ]
        values = fusions(self._root).gather_terms(terms)
        return shard.whole(values) if shard else values


Rows = Tensor | Blend


def as_tensor(rows: Rows) -> Tensor:
    return rows.tensor() if isinstance(rows, Blend) else rows


class Operands:
    """The operands of a loss: ``values`` for its kernel, and then ``result`` to put it under autograd."""

    def __init__(self, *operands: Rows) -> None:
        self.values: list[Tensor] = []
        self._sources: list[Tensor] = []
        self._routes: list[Route | None] = []
        for one in operands:
            if isinstance(one, Blend) and one._tensor is None:
                value, source, route = one._gather(), one._root, one._route
            else:
                value, source, route = as_tensor(one), as_tensor(one), None
            self.values.append(value)
            self._sources.append(source)
            self._routes.append(route)

    def need_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(source.requires_grad for source in self._sources)

    def result(self, loss: Tensor, gradients: Sequence[Tensor]) -> Tensor:
        return _Known.apply((loss, gradients, self._routes), *self._sources)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, root: Tensor, blend: Blend) -> Tensor:
        ctx.route = blend._route
        return blend._gather()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None]:
        ctx.route.send(gradient)
        return None, None


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, known: tuple[Tensor, Sequence[Tensor], list[Route | None]], *sources: Tensor) -> Tensor:
        loss, gradients, ctx.routes = known
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # Reading the scale would make a GPU wait.
        number = float(scale) if scale.is_cpu and arguments.readable(scale) else None
        results: list[Tensor | None] = []
        for gradient, route, needed in zip(ctx.saved_tensors, ctx.routes, ctx.needs_input_grad[1:], strict=True):
            if needed and route is None:
                results.append(gradient if number == 1 else gradient * scale)
                continue
            results.append(None)
            if needed:
                route.send(*((gradient * scale,) if number is None else (gradient, number)))
        return None, *results
