"""What a backend provides: a few kernels with no checks and no autograd. ``fastgcl.ops`` adds both.

A backend is a module that defines some of the functions of ``Kernels``. Its arguments are contiguous, on one
device and in range. Dense operands are float32 unless stated, ids are int64 and masks are bool. A seed is an
int64 scalar tensor on the same device, so that a captured graph reads its current value. GPU kernels never
wait for the device, and their output shapes depend on input shapes alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fastgcl.graph import Graph


@dataclass(frozen=True)
class Noise:
    """View v of a finished row gains ``eps[v] · sign(row) ⊙ r/‖r‖``, with r keyed on (seed, v, hop, row, column).

    The operand holds the columns from ``first_column`` on, of a table ``width`` wide; the norm is over all ``width``.
    """

    eps: tuple[float, ...]
    seed: Tensor
    hop: int
    first_column: int
    width: int


@dataclass(frozen=True)
class Dropout:
    """Keep a position if its draw is at least ``rng.threshold(rate)``, and scale it by ``1 / (1 - rate)``.

    An edge is keyed on (seed, hop, row, column); ``transposed`` swaps the last two, for the backward pass.
    """

    rate: float
    seed: Tensor
    hop: int
    transposed: bool = False


@dataclass(frozen=True)
class AdamState:
    """One parameter's moments. ``step`` (int64, 1 for the first update) and ``lr`` (float32) are scalar tensors."""

    mean: Tensor
    square: Tensor
    step: Tensor
    lr: Tensor
    betas: tuple[float, float]
    eps: float


class Term(NamedTuple):
    """Entry i joins row ``rows[i]`` of a table and row i of a list, with the factor ``weight · shares[i]``.

    ``values`` is the side that is read: the table for ``gather_terms``, and the list for ``add_terms``.
    """

    rows: Tensor
    values: Tensor
    weight: float = 1.0
    shares: Tensor | None = None
    places: Tensor | None = None  # as in Placed, of a table that is gathered from


class Placed(NamedTuple):
    """A table that keeps row r at ``places[r]``, int32 ``[rows]``, or at r if that is None."""

    table: Tensor
    places: Tensor | None = None


class Layout(Protocol):
    """Places for a square graph's rows that make products quicker, for tables that no caller sees whole."""

    places: Tensor

    def product(
        self,
        x: Tensor,
        placed: tuple[bool, bool],
        *,
        needed: Tensor | None = None,
        live: Tensor | None = None,
        noise: Noise | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """``Kernels.product`` to the bit. Masks and draws still go by row.

        ``placed`` says whether ``x`` keeps its rows by place, and whether the result shall.
        """


class Kernels(Protocol):
    def product(
        self,
        graph: Graph,
        x: Tensor,
        *,
        needed: Tensor | None = None,
        live: Tensor | None = None,
        noise: Noise | None = None,
        dropout: Dropout | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """``graph @ x[v]`` plus noise, for each view: ``[views, columns, d]`` to ``[views, rows, d]``.

        An ``x`` of one view is shared by all the views of ``noise``. ``x`` and the result, of ``dtype``, are each
        float32 or bfloat16; sums are float32. Only the result's rows in ``needed`` ``[rows]`` are defined. Rows of
        ``x`` outside ``live`` ``[columns]`` count as zero and may hold anything, NaN included.
        """

    def gather(self, tables: Sequence[Tensor], weights: Sequence[float], rows: Tensor) -> Tensor:
        """``Σ weights[i] · tables[i][rows]`` in float32, ``[len(rows), d]``. Each table is float32 or bfloat16."""

    def scatter_add(self, table: Tensor, rows: Tensor, values: Tensor, weight: float) -> None:
        """``table[rows[i]] += weight · values[i]`` in a fixed order. Rows repeat; the table may be bfloat16."""

    def drop_messages(self, x: Tensor, dropout: Dropout, first_column: int) -> None:
        """Element-wise dropout in place on ``[views, rows, d]``, float32 or bfloat16. Views share the mask."""

    def info_nce(
        self, a: Tensor, b: Tensor, temperature: float, mask: Tensor | None, gradients: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss over ``[B, d]`` rows and its gradients to ``a`` and ``b``, which are ``[0, d]`` if not asked for.

        Rows outside ``mask`` take no part, as anchors or as negatives, and get zero gradient. No rows give loss 0.
        """

    def candidate_scores(self, query: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
        """``query[b] · table[candidates[b, m]]`` as ``[B, M]``. Equal rows score equally. The table may be bfloat16."""

    def topk(
        self, users: Tensor, items: Tensor, k: int, exclude: Graph | None, rows: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each user's k best inner products and their items, both ``[users, k]``, without storing users × items.

        User i skips the items in row ``rows[i]`` of ``exclude``, or in row i without ``rows``. Ties go to the lower
        item. A NaN or -inf score is never chosen, and spare places hold score -inf and item -1.
        """

    def sample_negatives(self, seen: Graph, users: Tensor, count: int, seed: Tensor) -> Tensor:
        """``[len(users), count]`` columns outside each user's row of ``seen``, as csrc/common/sample.h draws them."""

    def adam(self, parameter: Tensor, gradient: Tensor, state: AdamState) -> None:
        """One update of the parameter and its moments, in place."""


class Fusions(Protocol):
    """Runs of small ops in a step. The CPU has a kernel for each, and ``composite`` serves every other backend."""

    def gather_terms(self, terms: Sequence[Term]) -> Tensor:
        """The sum of terms of equal length, ``[len(rows), d]``. As in ``gather``, a table may be bfloat16."""

    def add_terms(self, to: Placed, terms: Sequence[Term], fresh: bool = False) -> None:
        """Add each term to its rows, in a fixed order. With ``fresh``, those rows start from zero."""

    def hardest(self, queries: Sequence[Tensor], tables: Sequence[Placed], candidates: Tensor) -> Tensor:
        """For each query ``[B, d]`` and its table, the first best-scoring of ``candidates`` ``[B, M]``: ``[H, B]``."""

    def bpr(
        self, operands: Sequence[Tensor], mask: Tensor | None, norms: float, squares: float
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """``ops.bpr`` and its gradient to each of: users, positives, negatives, and any penalised rows."""

    def uniform(self, seed: Tensor, stream: int, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
        """``rng.uniform`` of a stream's ``rng.grid``."""

    def mark(self, mask: Tensor, rows: Tensor) -> None:
        """``mask[rows] = True``."""

    def inside(self, ids: Tensor, size: int, mask: Tensor | None) -> bool:
        """Whether each of some ids, which may be any numbers, is from 0 to ``size - 1`` and true in ``mask``."""

    def layout(self, graph: Graph) -> Layout | None:
        """None if the rows' own order is as quick."""

    def reach(self, graph: Graph, mask: Tensor) -> Tensor | None:
        """The mask of a square graph's rows that the rows of ``mask`` read, or None if it is cheaper to take all."""
