"""GDMSR's transformer, which scores a relation from two users' histories."""

import torch
from torch import Tensor, nn

from fastgcl import ops
from fastgcl.graph import Graph


class RelationScorer(nn.Module):
    """``head(layer([history(u), SEP, history(v), CLS])[CLS])``, without building the sequence.

    Only CLS is read and its query is a constant, so an item's attention logit is the same in every sequence. Each
    user's share of the attention is therefore summarised once, and a pair costs a merge and the feed-forward.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.1 * torch.randn(2, dim))  # SEP, CLS
        self.layer = nn.TransformerEncoderLayer(dim, 1, 4 * dim, dropout=0.0, batch_first=True)
        self.head = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def summarise(self, histories: Graph, items: Tensor) -> ops.Hops:
        """For each row of ``histories``: its attention-weighted mean of ``items``, then its log-sum-exp."""
        logits = ops.spmm(histories.derived(_entry_columns), items @ self._probe()[:, None])
        mean, mass = ops.attend(histories, logits[:, 0], items)
        return ops.Hops([torch.cat([mean, mass[:, None]], 1)])

    def forward(self, summaries: ops.Hops, users: Tensor, friends: Tensor) -> Tensor:
        """The logits ``[B]`` of the relations between rows ``users`` and ``friends`` of the summaries."""
        layer, attention, dim = self.layer, self.layer.self_attn, self.tokens.shape[1]
        (one, one_mass), (other, other_mass) = (summaries.at(0, rows).split([dim, 1], 1) for rows in (users, friends))
        fixed = (self.tokens @ self._probe())[:, None].expand(2, len(users))
        weights = torch.cat([one_mass.T, other_mass.T, fixed]).softmax(0).T
        mixed = (weights[:, 2:] @ self.tokens).addcmul(weights[:, :1], one).addcmul(weights[:, 1:2], other)
        # The weights add up to 1, so the value projection can follow the average.
        value = nn.functional.linear(mixed, attention.in_proj_weight[2 * dim :], attention.in_proj_bias[2 * dim :])
        x = layer.norm1(self.tokens[1] + attention.out_proj(value))
        return self.head(layer.norm2(x + layer.linear2(layer.linear1(x).relu())))[:, 0]

    def _probe(self) -> Tensor:
        """A token's attention logit is its product with this. The key bias shifts all logits alike, so it cancels."""
        attention = self.layer.self_attn
        to_query, to_key, _ = attention.in_proj_weight.chunk(3)
        query = to_query @ self.tokens[1] + attention.in_proj_bias.chunk(3)[0]
        return query @ to_key * len(query) ** -0.5


def _entry_columns(graph: Graph) -> Graph:
    """``[entries, columns]``: picks each entry's column."""
    return Graph(torch.arange(graph.nnz + 1, device=graph.device), graph.indices, None, (graph.nnz, graph.shape[1]))
