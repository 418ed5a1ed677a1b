"""SimGCL."""

from typing import Any

from torch import Tensor

from fastgcl import checks, ops
from fastgcl.data import Batch, Dataset
from fastgcl.models.graph_recommender import GraphRecommender
from fastgcl.ops.info_nce import checked_temperature


class SimGCL(GraphRecommender):
    """A clean pass ranks, and two noisy passes are contrasted (Yu et al., SIGIR 2022)."""

    first_hop = 1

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
        self.noise = (0.0, checks.non_negative("eps", eps), float(eps))
        self.cl_weight = checks.non_negative("cl_weight", cl_weight)
        self.temperature = checked_temperature(temperature)

    def loss(self, batch: Batch) -> Tensor:
        t = self.triples(batch)
        loss = t.bpr(batch, norms=self.reg)
        for rows, mask in batch.distinct():
            one, other = self.pooling.blend(t.hops, rows, view=1), self.pooling.blend(t.hops, rows, view=2)
            loss = loss + self.cl_weight * ops.info_nce(one, other, self.temperature, mask)
        return loss
