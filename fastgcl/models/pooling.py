"""How an encoder's hops become one embedding."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.ops import Hops, Read
from fastgcl.ops.blend import Rows, as_tensor

POOLINGS = ("mean", "sum", "concat", "final", "weighted")


class Pooling:
    """A weighted sum of hops ``first`` to ``layers``, or their concatenation."""

    def __init__(self, kind: str, layers: int, hop_weights: Sequence[float] | None = None, first: int = 0) -> None:
        count = layers + 1 - first
        if (checks.one_of("pooling", kind, POOLINGS) == "weighted") != (hop_weights is not None):
            raise ValueError(f"pooling is {kind!r} and hop_weights is {hop_weights}; 'weighted' goes with hop_weights")
        if hop_weights is not None:
            weights = [checks.finite("hop_weights", weight) for weight in hop_weights]
            if len(weights) != count or not any(weights):
                raise ValueError(f"hop_weights is {weights}, but hops {first} to {layers} need one each, not all 0")
        elif kind == "final":
            weights = [0.0] * (count - 1) + [1.0]
        else:
            weights = [1 / count if kind == "mean" else 1.0] * count
        self.concat = kind == "concat"
        self.weights = [0.0] * first + weights
        self.used = [hop for hop, weight in enumerate(self.weights) if weight]

    def read(self, hops: Hops, rows: Tensor, view: int = 0) -> Tensor:
        """The pooled embeddings of ``rows``, ``[len(rows), D]``."""
        return as_tensor(self.blend(hops, rows, view))

    def blend(self, hops: Hops, rows: Tensor, view: int = 0) -> Rows:
        """As ``read``, but left for a loss to gather where that is possible."""
        if len(hops) != len(self.weights):
            raise ValueError(f"the encoder gave {len(hops)} hops, but hops 0 to layers make {len(self.weights)}")
        if self.concat:
            return self.combine(lambda hop: hops.at(hop, rows, view))
        return hops.blend([Read(hop, rows, self.weights[hop]) for hop in self.used], view)

    def combine(self, at: Callable[[int], Tensor]) -> Tensor:
        """Pool rows that ``at(hop)`` gives. It is not asked for a hop of weight 0."""
        if self.concat:
            return torch.cat([at(hop) for hop in self.used], -1)
        first, *others = self.used
        total = self.weights[first] * at(first)
        for hop in others:
            total = total.add(at(hop), alpha=self.weights[hop])
        return total

    def query(self, pooled: Tensor, hop: int) -> Tensor:
        """The part of a pooled embedding that meets one hop in the inner product."""
        if not self.concat:
            return pooled
        return pooled.chunk(len(self.used), -1)[self.used.index(hop)]
