"""The ``Fusions`` of the contract, made of a backend's kernels and plain PyTorch.

This is the oracle for the CPU's versions, and what a GPU runs, where a captured graph makes small launches cheap.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgcl import rng
from fastgcl.backends.choice import kernels
from fastgcl.backends.contract import Layout, Placed, Term
from fastgcl.graph import Graph


def gather_terms(terms: Sequence[Term]) -> Tensor:
    gather, first = kernels("gather", terms[0].values).gather, terms[0]
    if all(term.rows is first.rows and term.shares is None and term.places is None for term in terms):
        return gather([term.values for term in terms], [term.weight for term in terms], first.rows)
    parts = [
        _shared(gather([table], [weight], _kept_at(places, rows)), shares)
        for rows, table, weight, shares, places in terms
    ]
    return sum(parts[1:], parts[0])


def add_terms(to: Placed, terms: Sequence[Term], fresh: bool = False) -> None:
    scatter_add = kernels("scatter_add", to.table).scatter_add
    for rows in {id(term.rows): term.rows for term in terms if fresh}.values():
        to.table.index_fill_(0, _kept_at(to.places, rows), 0)
    for term in terms:
        scatter_add(to.table, _kept_at(to.places, term.rows), _shared(term.values, term.shares), term.weight)


def _kept_at(places: Tensor | None, rows: Tensor) -> Tensor:
    return rows if places is None else places.take(rows).long()


def _shared(values: Tensor, shares: Tensor | None) -> Tensor:
    return values if shares is None else values * shares[:, None]


def scores(query: Tensor, table: Placed, candidates: Tensor) -> Tensor:
    """``Kernels.candidate_scores`` of a table with places."""
    return kernels("candidate_scores", query).candidate_scores(query, table.table, _kept_at(table.places, candidates))


def hardest(queries: Sequence[Tensor], tables: Sequence[Placed], candidates: Tensor) -> Tensor:
    return torch.stack([best_of(scores(*pair, candidates), candidates) for pair in zip(queries, tables, strict=True)])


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


def layout(graph: Graph) -> Layout | None:
    return None


def reach(graph: Graph, mask: Tensor) -> Tensor | None:
    return None
