"""The ``Fusions`` of the contract, made of a backend's kernels and plain PyTorch.

This is the oracle for the CPU's versions, and what a GPU runs, where a captured graph makes small launches cheap.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgcl import rng
from fastgcl.backends.choice import kernels
from fastgcl.backends.contract import Term
from fastgcl.graph import Graph


def gather_terms(terms: Sequence[Term]) -> Tensor:
    gather, rows = kernels("gather", terms[0].values).gather, terms[0].rows
    if all(term.rows is rows and term.shares is None for term in terms):
        return gather([term.values for term in terms], [term.weight for term in terms], rows)
    parts = [_shared(gather([term.values], [term.weight], term.rows), term.shares) for term in terms]
    return sum(parts[1:], parts[0])


def add_terms(table: Tensor, terms: Sequence[Term], fresh: bool = False) -> None:
    for rows in {id(term.rows): term.rows for term in terms if fresh}.values():
        table.index_fill_(0, rows, 0)
    for rows, values, weight, shares in terms:
        kernels("scatter_add", table).scatter_add(table, rows, _shared(values, shares), weight)


def _shared(values: Tensor, shares: Tensor | None) -> Tensor:
    return values if shares is None else values * shares[:, None]


def hardest(queries: Sequence[Tensor], tables: Sequence[Tensor], candidates: Tensor) -> Tensor:
    score = kernels("candidate_scores", queries[0]).candidate_scores
    return torch.stack([best_of(score(*pair, candidates), candidates) for pair in zip(queries, tables, strict=True)])


def best_of(scores: Tensor, candidates: Tensor) -> Tensor:
    """The first of each row's best-scoring candidates."""
    return candidates.gather(1, scores.max(1, keepdim=True).indices).squeeze(1)


def bpr(
    operands: Sequence[Tensor], mask: Tensor | None, norms: float, squares: float
) -> tuple[Tensor, Sequence[Tensor]]:
    pairs, width = operands[0].shape
    weight = operands[0].new_full((pairs, 1), 1 / pairs)
    values = [x.view(pairs, -1) for x in operands]
    if mask is not None:
        weight = mask[:, None].to(weight.dtype) / mask.sum().clamp(min=1)
        values = [torch.where(mask[:, None], x, 0) for x in values]
    user, positive, negative, *penalised = values
    gaps = negative.view(pairs, -1, width) - positive[:, None]
    margins = (user[:, None] * gaps).sum(2)
    losses = F.softplus(margins.logsumexp(1, keepdim=True))
    chances = (margins - losses).exp() * weight
    gradients = [
        (chances[:, :, None] * gaps).sum(1),
        -chances.sum(1, keepdim=True) * user,
        chances[:, :, None] * user[:, None],
    ]
    for x in penalised:
        losses = losses.add(x.square().sum(1, keepdim=True), alpha=squares / 2)
        gradients.append(x * (squares * weight))
    for x, gradient in zip((user, positive) if norms else (), gradients, strict=False):
        norm = torch.linalg.vector_norm(x)
        # Each pair carries the norm, and the mean over pairs must leave it over B.
        losses = losses + norms * norm * weight
        gradient.addcmul_(x, torch.where(norm > 0, norms / norm, 0) * weight)
    return (losses * weight).sum(), [gradient.view(x.shape) for gradient, x in zip(gradients, operands, strict=True)]


def uniform(seed: Tensor, stream: int, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    return rng.uniform(rng.grid(rng.stream_key(seed, stream), rows, columns), dtype)


def mark(mask: Tensor, rows: Tensor) -> None:
    mask.index_fill_(0, rows, True)


def inside(ids: Tensor, size: int, mask: Tensor | None) -> bool:
    least, most = map(int, ids.aminmax())
    return least >= 0 and most < size and (mask is None or bool(mask.take(ids).all()))


def reach(graph: Graph, mask: Tensor) -> Tensor | None:
    return None
