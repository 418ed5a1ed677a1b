"""A batch after encoding: its users, positives and negatives. Rows become tensors only when they are asked for."""

from collections.abc import Callable

from torch import Tensor

from fastgcl import ops
from fastgcl.data import Batch
from fastgcl.ops import Hops, Read
from fastgcl.ops.blend import Rows, as_tensor


class Negatives:
    """One negative per slot. With K negatives for each of B pairs there are B·K slots, pair by pair."""

    def __init__(self, pooled: Rows, at: Callable[[int], Rows]) -> None:
        self._pooled, self._at = pooled, at

    @property
    def pooled(self) -> Tensor:
        """``[slots, D]``."""
        return as_tensor(self._pooled)

    def at(self, hop: int) -> Tensor:
        """A hop's ``[slots, d]``."""
        return as_tensor(self._at(hop))


class Triples:
    """``user`` and ``positive`` are pooled, ``[B, D]``."""

    def __init__(self, hops: Hops, user: Tensor, positive: Rows, negatives: Negatives) -> None:
        self.hops, self.user, self._positive, self.negatives = hops, user, positive, negatives

    @property
    def positive(self) -> Tensor:
        return as_tensor(self._positive)

    def bpr(self, batch: Batch, *, squares: float = 0.0, norms: float = 0.0) -> Tensor:
        """``bpr + squares · squared_penalty + norms · norm_penalty`` of ``losses``, in one op.

        The squares are those of the three sides at hop 0, and the norms those of the pooled users and positives.
        """
        penalised: list[Rows] = []
        if squares:
            penalised = [self.hops.blend([Read(0, rows)]) for rows in (batch.users, batch.positives)]
            penalised.append(self.negatives._at(0))
        sides = self.user, self._positive, self.negatives._pooled
        return ops.bpr(*sides, batch.mask, norms=norms, squares=squares, penalised=penalised)
