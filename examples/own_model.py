"""A model of your own on fastgcl's ops: LightGCN, with a contrast between two edge-dropped views as in SGL.

python examples/own_model.py [--data PATH] [--epochs 30]

The loss reads no value on the host and takes its randomness from ``batch.seed``, so a GPU replays it as a CUDA graph.
"""

from argparse import ArgumentParser

import torch
from torch import Tensor, nn

from fastgcl import Dataset, Trainer, ops
from fastgcl.data import Batch
from fastgcl.models import Recommender
from fastgcl.models.losses import bpr


class DroppedViews(Recommender):
    def __init__(self, data: Dataset, dim: int = 64, layers: int = 2, rate: float = 0.1, seed: int = 0) -> None:
        super().__init__(data, seed)
        self.layers, self.rate = layers, rate
        table = torch.empty(data.num_users + data.num_items, dim)
        self.table = nn.Parameter(nn.init.xavier_uniform_(table, generator=torch.Generator().manual_seed(seed)))
        self.prepare()

    def prepare(self) -> None:
        """Called again whenever the data or the device changes."""
        self.seen = self.data.train.to(self.device)
        self.graph = self.data.train.normalized().bipartite().to(self.device)

    def embed(self) -> Tensor:
        return ops.propagate(self.graph, self.table, self.layers).mean(0)

    def view(self, rows: Tensor, seed: Tensor) -> Tensor:
        return ops.propagate(self.graph, self.table, self.layers, seed=seed, rows=rows, edge_dropout=self.rate).mean(0)

    def loss(self, batch: Batch) -> Tensor:
        negatives = ops.sample_negatives(self.seen, batch.users, 1, batch.seed)[:, 0] + self.data.num_users
        rows = torch.cat([batch.users, batch.positives, negatives])
        user, positive, negative = ops.propagate(self.graph, self.table, self.layers, rows=rows).mean(0).chunk(3)
        loss = bpr(batch, user, positive, negative)
        for rows, mask in batch.distinct():
            loss = loss + 0.05 * ops.info_nce(self.view(rows, batch.seed), self.view(rows, ~batch.seed), 0.2, mask)
        return loss


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder, a file or a data set's name (default: generated)")
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()
    data = Dataset.load(args.data) if args.data else Dataset.generate(400, 300, 6000)
    result = Trainer(DroppedViews(data), epochs=args.epochs, lr=0.01).fit()
    print(f"test recall@20 {result.test['recall@20']:.4f}, from epoch {result.best_epoch}")


if __name__ == "__main__":
    main()
