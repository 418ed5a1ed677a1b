"""The state of GDMSR's self-correcting curriculum."""

import torch
from torch import Tensor, nn

from fastgcl.graph import Graph
from fastgcl.models.social.removal import Removal


class Curriculum(nn.Module):
    """The smoothed score of every original relation, and which are kept. Both follow the social graph's order."""

    scores: Tensor
    kept: Tensor
    started: Tensor  # there has been an update
    current: Tensor  # and no training since

    def __init__(self, social: Graph, removal: Removal, beta: float) -> None:
        super().__init__()
        self.social, self.removal, self.beta = social, removal, beta
        self.register_buffer("scores", torch.zeros(social.nnz))
        self.register_buffer("kept", torch.ones(social.nnz, dtype=torch.bool))
        self.register_buffer("started", torch.tensor(False))
        self.register_buffer("current", torch.tensor(False))

    def smoothed(self, fresh: Tensor) -> Tensor:
        return fresh.lerp(self.scores, self.beta) if self.started else fresh

    def update(self, fresh: Tensor) -> None:
        """Choose the removed relations from scratch, so one that was removed earlier can return."""
        self.scores.copy_(self.smoothed(fresh))
        self.kept.copy_(torch.from_numpy(self.removal.keep(self.social, self.scores.cpu().numpy())))
        self.started.fill_(True)
        self.current.fill_(True)
