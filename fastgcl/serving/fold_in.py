"""An embedding for a user whom the model has not seen."""

from torch import Tensor

from fastgcl.data import Dataset


class FoldIn:
    def __init__(self, users: Tensor, items: Tensor, data: Dataset) -> None:
        self.items = items

    def user(self, own: Tensor) -> Tensor:
        return self.items[own].mean(0)
