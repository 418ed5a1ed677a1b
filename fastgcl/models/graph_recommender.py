"""The shared shape of the models: a table, an encoder that yields hops, a pooling and a negative sampler."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from fastgcl import checks
from fastgcl.backends import memory
from fastgcl.data import Batch, Dataset
from fastgcl.graph import Graph
from fastgcl.models.base import Recommender
from fastgcl.models.pooling import Pooling
from fastgcl.models.samplers import Sampler, make_sampler
from fastgcl.models.triples import Triples
from fastgcl.ops import Hops, Propagation
from fastgcl.ops.chain import MOST_LAYERS
from fastgcl.ops.shard import ColumnShard

STORAGES = {"float32": None, "bfloat16": torch.bfloat16}


class GraphRecommender(Recommender):
    """LightGCN's encoder and loss. Override ``encode`` for another encoder, and ``loss`` for another loss."""

    # The first hop that the output pools.
    first_hop: ClassVar[int] = 0
    # The length of each view's noise while training.
    noise: Sequence[float] = (0.0,)

    graph: Graph  # the normalised user-item graph, users first
    interactions: Graph  # the train pairs, on the model's device

    def __init__(
        self,
        data: Dataset,
        dim: int = 64,
        layers: int = 3,
        *,
        reg: float = 1e-4,
        pooling: str = "mean",
        hop_weights: Sequence[float] | None = None,
        sampler: str | Sampler = "uniform",
        negatives: int = 1,
        candidates: int = 64,
        positive_mixing: bool = True,
        hop_mixing: bool = True,
        edge_dropout: float = 0.0,
        message_dropout: float = 0.0,
        storage: str = "float32",
        seed: int = 0,
    ) -> None:
        super().__init__(data, seed)
        self.dim = checks.whole("dim", dim, 1)
        self.layers = checks.whole("layers", layers, self.first_hop, MOST_LAYERS)
        self.reg = checks.non_negative("reg", reg)
        self.pooling = Pooling(pooling, self.layers, hop_weights, self.first_hop)
        self.sampler = make_sampler(sampler, candidates, positive_mixing, hop_mixing)
        self.negatives = checks.whole("negatives", negatives, 1)
        self.edge_dropout = checks.share("edge_dropout", edge_dropout)
        self.message_dropout = checks.share("message_dropout", message_dropout)
        self.storage = STORAGES[checks.one_of("storage", storage, STORAGES)]
        # Subclasses draw their own initial weights from it too.
        self.generator = torch.Generator().manual_seed(self.seed)
        table = memory.empty((data.num_users + data.num_items, self.dim), torch.float32, torch.device("cpu"))
        for part in table.split([data.num_users, data.num_items]):
            nn.init.xavier_uniform_(part, generator=self.generator)
        self.table = nn.Parameter(table)
        GraphRecommender.prepare(self)

    def prepare(self) -> None:
        self.interactions = self.data.train.to(self.device)
        self.graph = self.data.train.derived(_adjacency).to(self.device)

    def encode(self, seed: Tensor | None = None, rows: Tensor | None = None) -> Hops | Sequence[Tensor]:
        """Hops 0 to ``layers``, each ``[users + items, dim]``. Only ``rows`` will be read; None means all.

        ``seed`` is the step's seed. It is None outside training, when noise and dropout are off.
        """
        if seed is None:
            return Propagation(self.graph, self.table, self.layers, rows=rows, shard=self.shard)
        return Propagation(
            self.graph,
            self.table,
            self.layers,
            self.noise,
            seed,
            rows,
            edge_dropout=self.edge_dropout,
            message_dropout=self.message_dropout,
            storage=self.storage,
            shard=self.shard,
        )

    def triples(self, batch: Batch) -> Triples:
        """Draw candidates, encode what they and the batch need, and let the sampler choose the negatives."""
        each = self.sampler.candidates
        items = self.sampler.draw(self.interactions, batch.users, self.negatives * each, batch.seed)
        first, count = self.data.num_users, self.data.num_items
        candidates = (items + first).view(-1, each)
        if items.numel() > 3 * count:  # they hold nearly every item, and all the items make a shorter list
            rows = [batch.users, torch.arange(first, first + count, device=items.device)]
        else:
            rows = [batch.users, batch.positives, candidates.flatten()]
        hops = _as_hops(self.encode(batch.seed, torch.cat(rows)))
        user, positive = self.pooling.read(hops, batch.users), self.pooling.blend(hops, batch.positives)
        return Triples(hops, user, positive, self.sampler.choose(hops, self.pooling, batch, user, candidates))

    def loss(self, batch: Batch) -> Tensor:
        return self.triples(batch).bpr(batch, squares=self.reg)

    def embed(self) -> Tensor:
        return self.pooling.read(_as_hops(self.encode()), torch.arange(len(self.table), device=self.device))

    def shard_columns(self) -> None:
        if type(self).encode is not GraphRecommender.encode or [*self.state_dict()] != ["table"]:
            super().shard_columns()
        self._keep_own_columns()

    def _keep_own_columns(self) -> None:
        if self.shard is None:
            self.shard = ColumnShard(self.dim)
            own = self.shard.own(self.table.detach())
            self.table = nn.Parameter(memory.empty_like(own).copy_(own))


def _adjacency(train: Graph) -> Graph:
    return train.normalized().bipartite()


def _as_hops(hops: Hops | Sequence[Tensor]) -> Hops:
    return hops if isinstance(hops, Hops) else Hops(hops)
