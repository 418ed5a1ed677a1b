"""A model that is only its final embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

from fastgcl.data import Dataset
from fastgcl.models.base import Recommender
from fastgcl.ops import arguments


class Frozen(Recommender):
    """Serves, saves and evaluates embeddings ``[users, D]`` and ``[items, D]``, in the order of the data's ids."""

    def __init__(self, data: Dataset, users: Any, items: Any) -> None:
        self.settings = {}
        super().__init__(data)
        users, items = (torch.as_tensor(side).detach().float().contiguous() for side in (users, items))
        arguments.tensor("users", users, (data.num_users, "D"))
        arguments.tensor("items", items, (data.num_items, users.shape[1]), device=users.device)
        self.users, self.items = (nn.Parameter(side, requires_grad=False) for side in (users, items))
        # The model that the embeddings came from, as a manifest describes it.
        self.saved_as: dict[str, Any] = {"name": None, "class": "Frozen", "settings": {}}

    def embed(self) -> Tensor:
        return torch.cat([self.users, self.items])

    def _sides(self) -> tuple[Tensor, Tensor]:
        return self.users.detach(), self.items.detach()
