"""XSimGCL."""

from typing import Any

from torch import Tensor

from fastgcl import checks, ops
from fastgcl.data import Batch, Dataset
from fastgcl.models.graph_recommender import GraphRecommender
from fastgcl.ops.info_nce import checked_temperature


class XSimGCL(GraphRecommender):
    """One noisy pass serves both ranking and contrast (Yu et al., TKDE 2023)."""

    first_hop = 1

    def __init__(
        self,
        data: Dataset,
        dim: int = 64,
        layers: int = 3,
        *,
        eps: float = 0.2,
        cl_weight: float = 0.2,
        temperature: float = 0.15,
        cl_layer: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(data, dim, layers, **options)
        self.noise = (checks.non_negative("eps", eps),)
        self.cl_weight = checks.non_negative("cl_weight", cl_weight)
        self.temperature = checked_temperature(temperature)
        self.cl_layer = checks.whole("cl_layer", cl_layer)
        if cl_layer > layers:
            raise ValueError(f"cl_layer is {cl_layer}, but the model has {layers} layers; use 0 to {layers}")
        if self.pooling.concat:
            raise ValueError("pooling is 'concat', but XSimGCL contrasts its output with one hop; use another pooling")

    def loss(self, batch: Batch) -> Tensor:
        t = self.triples(batch)
        loss = t.bpr(batch, norms=self.reg)
        for rows, mask in batch.distinct():
            output, layer = self.pooling.blend(t.hops, rows), t.hops.blend([ops.Read(self.cl_layer, rows)])
            loss = loss + self.cl_weight * ops.info_nce(output, layer, self.temperature, mask)
        return loss
