"""The ordinary training step."""

from collections.abc import Iterator

from torch import Tensor

from fastgcl.data import Batch, Batches
from fastgcl.models import Recommender
from fastgcl.training.optimizer import Adam


class Stepper:
    def __init__(self, model: Recommender, optimizer: Adam, batches: Batches) -> None:
        self.model, self.optimizer, self.batches = model, optimizer, batches

    def step(self, batch: Batch) -> Tensor:
        loss = self.model.loss(batch)
        self.optimizer.minimize(loss)
        return loss.detach()

    def epoch(self, number: int) -> Iterator[Tensor]:
        """Train one epoch, yielding each step's loss as a scalar on the device."""
        return map(self.step, self.batches.epoch(number))
