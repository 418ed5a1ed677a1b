"""The reference kernels on dense rows."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgcl import rng
from fastgcl.backends.contract import AdamState, Dropout
from fastgcl.graph import Graph

_SCORES_AT_ONCE = 1 << 23
_LEAST_NORM = 1e-12


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def gather(tables: Sequence[Tensor], weights: Sequence[float], rows: Tensor) -> Tensor:
    terms = [weight * _widened(table[rows]) for table, weight in zip(tables, weights, strict=True)]
    return sum(terms[1:], terms[0])


def scatter_add(table: Tensor, rows: Tensor, values: Tensor, weight: float) -> None:
    values = (weight * values).to(table.dtype)
    # Each of the two is the one with a fixed order on its device.
    if table.is_cuda:
        table.index_put_((rows,), values, accumulate=True)
    else:
        table.index_add_(0, rows, values)


def drop_messages(x: Tensor, dropout: Dropout, first_column: int) -> None:
    key = rng.stream_key(dropout.seed, rng.Stream.MESSAGE_DROPOUT, hop=dropout.hop)
    kept = rng.grid(key, x.shape[1], x.shape[2], first_column) >= rng.threshold(dropout.rate)
    x.copy_(torch.where(kept, _widened(x) / (1 - dropout.rate), 0))


def info_nce(
    a: Tensor, b: Tensor, temperature: float, mask: Tensor | None, gradients: bool
) -> tuple[Tensor, Tensor, Tensor]:
    if mask is None:
        mask = torch.ones(len(a), dtype=torch.bool, device=a.device)
    a, b = torch.where(mask[:, None], a, 0), torch.where(mask[:, None], b, 0)
    unit_a, unit_b = F.normalize(a, eps=_LEAST_NORM), F.normalize(b, eps=_LEAST_NORM)
    logits = (unit_a @ unit_b.T / temperature).masked_fill(~mask, torch.finfo(a.dtype).min)
    weight = mask.to(a.dtype) / mask.sum().clamp(min=1)
    log_p = logits.log_softmax(1)
    loss = -(torch.where(mask, log_p.diagonal(), 0) * weight).sum()
    if not gradients:
        return loss, a.new_empty(0, a.shape[1]), b.new_empty(0, b.shape[1])
    slope = (log_p.exp() - torch.eye(len(a), dtype=a.dtype, device=a.device)) * (weight / temperature)[:, None]
    return loss, _through_norm(slope @ unit_b, a, unit_a), _through_norm(slope.T @ unit_a, b, unit_b)


def _through_norm(gradient: Tensor, x: Tensor, unit: Tensor) -> Tensor:
    norm = x.norm(dim=1, keepdim=True)
    along = (gradient * unit).sum(1, keepdim=True) * (norm >= _LEAST_NORM)
    return (gradient - along * unit) / norm.clamp(min=_LEAST_NORM)


def candidate_scores(query: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
    return torch.stack([(query * table[column]).sum(1) for column in candidates.unbind(1)], 1)


def topk(users: Tensor, items: Tensor, k: int, exclude: Graph | None, rows: Tensor | None) -> tuple[Tensor, Tensor]:
    scores = users.new_full((len(users), k), -torch.inf)
    indices = torch.full((len(users), k), -1, device=users.device)
    if rows is None:
        rows = torch.arange(len(users), device=users.device)
    found, tile = min(k, len(items)), max(1, _SCORES_AT_ONCE // max(1, len(items)))
    for start in range(0, len(users), tile):
        part = slice(start, start + tile)
        block = (users[part] @ items.T).nan_to_num_(-torch.inf, torch.inf, -torch.inf)
        if exclude is not None:
            block[_entries(exclude, rows[part])] = -torch.inf
        best, order = block.sort(dim=1, descending=True, stable=True)
        scores[part, :found], indices[part, :found] = best[:, :found], order[:, :found]
    return scores, indices.masked_fill(scores == -torch.inf, -1)


def _entries(graph: Graph, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The entries of some rows, as (position in ``rows``, column)."""
    ends = graph.indptr[rows + 1]
    counts = ends - graph.indptr[rows]
    owner = torch.repeat_interleave(counts)
    return owner, graph.indices[torch.arange(len(owner), device=rows.device) + (ends - counts.cumsum(0))[owner]]


def adam(parameter: Tensor, gradient: Tensor, state: AdamState) -> None:
    beta1, beta2 = state.betas
    step = state.step.double()
    state.mean.lerp_(gradient, 1 - beta1)
    state.square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    spread = state.square.sqrt() / (1 - beta2**step).sqrt().to(parameter.dtype) + state.eps
    parameter.sub_((state.lr / (1 - beta1**step)).to(parameter.dtype) * state.mean / spread)
