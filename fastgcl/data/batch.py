"""Train pairs, shuffled and cut into batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastgcl.graph import Graph


@dataclass(frozen=True)
class Batch:
    """One step's pairs, as rows of the embedding table: item i is row ``users + i``.

    A batch of fixed shape has a ``mask``. Its padding repeats a real pair and is false in the mask. A loss that
    reduces through ``sum``, ``mean`` and ``distinct`` is the same with and without padding.
    """

    users: Tensor  # int64 [B]
    positives: Tensor  # int64 [B]
    seed: Tensor  # int64 scalar, new at each step
    mask: Tensor | None = None  # bool [B]

    @property
    def size(self) -> Tensor | int:
        """The number of real pairs."""
        return len(self.users) if self.mask is None else self.mask.sum()

    def sum(self, values: Tensor) -> Tensor:
        """Add up ``[..., B]`` values over everything but the padding."""
        return (values if self.mask is None else values * self.mask).sum()

    def mean(self, values: Tensor) -> Tensor:
        """The mean of ``[B]`` values over the real pairs."""
        return self.sum(values) / self.size

    def distinct(self) -> list[tuple[Tensor, Tensor | None]]:
        """The distinct users, then the distinct positives, each as rows and a mask for ``ops.info_nce``."""
        if self.mask is None:
            return [(rows.unique(), None) for rows in (self.users, self.positives)]
        ordered = torch.stack([self.users, self.positives]).sort(dim=1).values
        first = ordered.diff(dim=1, prepend=ordered[:, :1] - 1) != 0
        return [(ordered[0], first[0]), (ordered[1], first[1])]


class Batches:
    """Every train pair once an epoch. The order and the seeds depend only on the seed and the epoch's number.

    A user who has every item has no negative; such a user's pairs are left out and counted in ``skipped``.
    """

    def __init__(self, train: Graph, batch_size: int, seed: int, device: torch.device | str = "cpu") -> None:
        self.batch_size, self.seed, self.first_item = batch_size, seed, train.shape[0]
        users, items = train.pairs()
        full = train.degrees() == train.shape[1]
        if full.any():
            usable = ~full[users]
            users, items = users[usable], items[usable]
        self.skipped = train.nnz - len(users)
        self.users, self.items = users.to(device), items.to(device)

    def __len__(self) -> int:
        return -(-len(self.users) // self.batch_size)

    def plan(self, epoch: int) -> tuple[Tensor, Tensor]:
        """The epoch's order of pairs ``[pairs]`` and the seed of each of its steps ``[steps]``, on the device."""
        random = np.random.default_rng([self.seed, epoch])
        order = np.arange(len(self.users), dtype=np.int32 if len(self.users) < 2**31 else np.int64)
        random.shuffle(order)
        seeds = random.integers(2**63, size=len(self))
        return torch.from_numpy(order).to(self.users.device), torch.from_numpy(seeds).to(self.users.device)

    def at(self, pairs: Tensor, seed: Tensor, mask: Tensor | None = None) -> Batch:
        return Batch(self.users[pairs].long(), self.items[pairs].long() + self.first_item, seed, mask)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        order, seeds = self.plan(epoch)
        for step in range(len(self)):
            yield self.at(order[step * self.batch_size : (step + 1) * self.batch_size], seeds[step])
