"""SimGCL."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from fastgcl import checks, ops
from fastgcl.data import Batch, Dataset
from fastgcl.models.graph_recommender import GraphRecommender
from fastgcl.models.ranges import Range, Ranges
from fastgcl.ops.info_nce import checked_temperature


class SimGCL(GraphRecommender):
    """A clean pass ranks, and two noisy passes are contrasted (Yu et al., SIGIR 2022)."""

    first_hop = 1
    dip_steps = 12_000
    worth_trying = "--cl-weight 0.05"
    ranges: ClassVar[Ranges] = {
        "cl_weight": Range(0.005, 0.5, log=True),
        "temperature": Range(0.1, 0.5, log=True),
        "eps": Range(0.05, 0.4, log=True),
    }
    loss_views = 3

    def __init__(
        self,
        data: Dataset,
        dim: int = 64,
        layers: int = 3,
        *,
        eps: float = 0.1,
        cl_weight: float = 0.5,
        temperature: float = 0.2,
        **options: Any,
    ) -> None:
        super().__init__(data, dim, layers, **options)
        self.noise = (0.0, checks.non_negative("eps", eps), float(eps))  # one length for each view
        self.cl_weight = checks.non_negative("cl_weight", cl_weight)
        self.temperature = checked_temperature(temperature)

    def training_hops(self, rows: Sequence[Tensor], seed: Tensor) -> list[Tensor]:
        view = None, None, 0  # the negatives are ranked, and not contrasted
        return ops.propagate(self.graph, self.table, self.layers, self.noise, seed, rows, view=view, **self.propagation)

    def loss(self, batch: Batch) -> Tensor:
        users, positives, negatives = self.batch_hops(batch)  # [3 views, L + 1, B, d] twice, and [L + 1, B, d]
        (user, user_1, user_2), (positive, positive_1, positive_2) = self.pool(users), self.pool(positives)
        ranking = ops.bpr(user, positive, self.pool(negatives), batch.mask, norm_weight=self.reg)
        each_user, each_item = batch.first_occurrences()
        user_contrast = ops.info_nce(user_1, user_2, self.temperature, each_user)
        item_contrast = ops.info_nce(positive_1, positive_2, self.temperature, each_item)
        return ranking + self.cl_weight * (user_contrast + item_contrast)
