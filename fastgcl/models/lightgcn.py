"""LightGCN, and matrix factorisation as its case with no layers."""

from typing import Any

from fastgcl.data import Dataset
from fastgcl.models.graph_recommender import GraphRecommender


class LightGCN(GraphRecommender):
    """The mean of linear propagations, trained with BPR (He et al., SIGIR 2020)."""

    training_defaults = {"epochs": 1000}  # noqa: RUF012


class MF(LightGCN):
    """Matrix factorisation with BPR (Rendle et al., UAI 2009)."""

    fixed = ("layers", "pooling", "hop_weights", "edge_dropout", "message_dropout", "storage")

    def __init__(self, data: Dataset, dim: int = 64, **options: Any) -> None:
        super().__init__(data, dim, 0, **options)
