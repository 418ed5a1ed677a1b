"""One rank's columns of an embedding table."""

import torch
import torch.distributed as dist
from torch import Tensor


class ColumnShard:
    """Splits ``width`` columns evenly over the ranks of the default process group. ``sent`` counts bytes."""

    def __init__(self, width: int) -> None:
        ranks = dist.get_world_size()
        if width < ranks:
            raise ValueError(f"dim is {width}, but each of {ranks} ranks needs a column; use fewer ranks")
        self.width, self.sent = width, 0
        self.widths = [width // ranks + (rank < width % ranks) for rank in range(ranks)]
        self.rank = dist.get_rank()
        self.first = sum(self.widths[: self.rank])

    def own(self, x: Tensor) -> Tensor:
        """This rank's columns of ``[rows, width]``."""
        return x.narrow(1, self.first, self.widths[self.rank]).contiguous()

    def whole(self, x: Tensor) -> Tensor:
        """Every rank's columns, side by side. All ranks must call it."""
        if x.shape[1] < self.widths[0]:  # collectives take equal shapes
            x = torch.nn.functional.pad(x, (0, 1))
        parts = [torch.empty_like(x) for _ in self.widths]
        dist.all_gather(parts, x.contiguous())
        self.sent += x.nbytes
        return torch.cat([part[:, :width] for part, width in zip(parts, self.widths, strict=True)], 1)

    def total(self, x: Tensor) -> Tensor:
        """The sum of ``x`` over the ranks, in place."""
        dist.all_reduce(x)
        self.sent += x.nbytes
        return x
