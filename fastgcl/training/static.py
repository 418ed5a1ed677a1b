"""The training step with fixed shapes, which finds its own batch on the device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fastgcl.data import Batch, Batches
from fastgcl.models import Recommender
from fastgcl.training.optimizer import Adam
from fastgcl.training.stepper import Stepper


class StaticStepper(Stepper):
    """Gives the ordinary step's results. Every ``advance`` is the same ops on the same tensors."""

    def __init__(self, model: Recommender, optimizer: Adam, batches: Batches) -> None:
        super().__init__(model, optimizer, batches)
        pairs, device = len(batches.users), batches.users.device
        size = min(batches.batch_size, pairs)
        self.order = torch.zeros(len(batches), size, dtype=torch.int64, device=device)
        self.real = torch.ones_like(self.order, dtype=torch.bool)
        self.real.view(-1)[pairs:] = False
        self.seeds = torch.zeros(len(batches), dtype=torch.int64, device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)

    def start(self, epoch: int) -> None:
        order, seeds = self.batches.plan(epoch)
        steps, size = self.order.shape
        self.order.view(-1)[: len(order)] = order
        # The last batch is filled by going round its own pairs, so that no one row gathers a long run of gradients.
        last = order[(steps - 1) * size :]
        self.order[-1] = last[torch.arange(size, device=last.device) % len(last)]
        self.seeds.copy_(seeds)
        self.position.zero_()

    def next_batch(self) -> Batch:
        pairs, seed, mask = (plan.index_select(0, self.position)[0] for plan in (self.order, self.seeds, self.real))
        self.position.add_(1)
        return self.batches.at(pairs, seed, mask)

    def advance(self) -> Tensor:
        """Train on the next batch, and give its loss."""
        return self.step(self.next_batch())

    def epoch(self, number: int) -> Iterator[Tensor]:
        self.start(number)
        return (self.advance() for _ in range(len(self.batches)))
