"""Ranking metrics, and the geometry by which the SimGCL papers explain them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgcl import checks, ops
from fastgcl.data import Dataset, pairs
from fastgcl.graph import Graph
from fastgcl.ops import arguments

KS = (10, 20, 50)
METRICS = ("recall", "ndcg", "precision", "hit_rate", "mrr", "coverage")
SAMPLED_KS = (1, 3, 10)

_PLACES_AT_ONCE = 1 << 20
_GEOMETRY_ROWS = 1024
_GEOMETRY_PAIRS = 1 << 14


@torch.no_grad()
def evaluate(
    users: Tensor,
    items: Tensor,
    data: Dataset,
    split: str = "test",
    ks: Sequence[int] = KS,
    *,
    eval_users: int | None = None,
    sampled_items: int = 0,
    seed: int = 0,
) -> dict[str, float]:
    """Score embeddings ``[users, D]`` and ``[items, D]`` by ranking all items for each user with a held-out item.

    ``eval_users`` takes a seeded sample of those users. ``sampled_items`` adds ``sampled_*`` metrics, which rank each
    held-out item against that many sampled items.
    """
    users, items = torch.as_tensor(users), torch.as_tensor(items)
    arguments.tensor("users", users, (data.num_users, "D"))
    arguments.tensor("items", items, (data.num_items, users.shape[1]), (users.dtype,), users.device)
    if not (_finite(users) and _finite(items)):
        raise FloatingPointError("the embeddings hold a NaN or an infinite value, so they cannot be ranked")
    held_out: Graph = getattr(data, checks.one_of("split", split, ("valid", "test")))
    if not held_out.nnz:
        raise ValueError(f"the {split} split is empty; hold some pairs out with Dataset.hold_out")
    generator = torch.Generator().manual_seed(checks.seed(seed))
    rows = held_out.degrees().nonzero().squeeze(1)
    if eval_users is not None:
        rows = _sample(rows, checks.whole("eval_users", eval_users, 1), generator)
    known = pairs.union(data.train, data.valid) if split == "test" else data.train
    metrics = _full_ranking(users, items, held_out, known, rows, checked_ks(ks))
    if checks.whole("sampled_items", sampled_items):
        everything = pairs.union(data.train, data.valid, data.test)
        metrics |= _sampled_ranking(users, items, held_out, everything, rows, sampled_items, seed)
    return metrics | _geometry(users, items, data.train, seed) | {"users": len(rows)}


def checked_ks(ks: Sequence[int]) -> list[int]:
    if not len(ks):
        raise ValueError("ks is empty, but evaluation needs at least one list length")
    return sorted({checks.whole("k", k, 1) for k in ks})


def contains(graph: Graph, rows: Tensor, columns: Tensor) -> Tensor:
    """Whether each ``(row, column)`` is an entry of the graph. The two broadcast; column -1 is never one."""
    keys = graph.derived(_keys)
    wanted = rows.long() * graph.shape[1] + columns
    return (keys[torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)] == wanted) & (columns >= 0)


def _keys(graph: Graph) -> Tensor:
    return torch.from_numpy(pairs.keys(graph.to("cpu"))).to(graph.device)


def _finite(x: Tensor) -> bool:
    return not x.numel() or bool(torch.stack(x.aminmax()).isfinite().all())


def _sample(values: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return values[torch.randperm(len(values), generator=generator)[:count].sort().values]


def _full_ranking(
    users: Tensor, items: Tensor, held_out: Graph, known: Graph, rows: Tensor, ks: list[int]
) -> dict[str, float]:
    device, depth = users.device, min(ks[-1], len(items))
    held_out, known, rows = held_out.to(device), known.to(device), rows.to(device)
    rank = torch.arange(1, depth + 1, device=device, dtype=torch.float64)
    gain = 1 / (rank + 1).log2()
    ideal, relevant = gain.cumsum(0), held_out.degrees()
    totals = rank.new_zeros(len(ks), len(METRICS) - 1)
    # The last place takes the padding's index, -1.
    shown = torch.zeros(len(ks), len(items) + 1, dtype=torch.bool, device=device)
    for part in rows.split(max(1, _PLACES_AT_ONCE // depth)):
        best = ops.topk(users[part], items, depth, known, part)[1]
        found, wanted = contains(held_out, part[:, None], best).double(), relevant[part]
        for index, k in enumerate(ks):
            hits = found[:, :k].sum(1)
            ndcg = found[:, :k] @ gain[:k] / ideal[wanted.clamp(max=min(k, depth)) - 1]
            mrr = (found[:, :k] / rank[:k]).amax(1)
            totals[index] += torch.stack([hits / wanted, ndcg, hits / k, hits.clamp(max=1), mrr]).sum(1)
            shown[index, best[:, :k]] = True
    table = torch.cat([totals / len(rows), shown[:, :-1].double().mean(1, keepdim=True)], 1).tolist()
    return {f"{name}@{k}": row[column] for column, name in enumerate(METRICS) for k, row in zip(ks, table, strict=True)}


def _sampled_ranking(
    users: Tensor, items: Tensor, held_out: Graph, everything: Graph, rows: Tensor, count: int, seed: int
) -> dict[str, float]:
    """A tie counts against the held-out item, so equal scores earn nothing."""
    owners, targets = (side.long() for side in held_out.pairs())
    chosen = torch.isin(owners, rows)
    owners, targets = owners[chosen], targets[chosen]
    rivals = ops.sample_negatives(everything.to(users.device), owners.to(users.device), count, seed).cpu()
    candidates = torch.cat([targets[:, None], rivals.clamp(min=0)], 1).to(users.device)
    scores = ops.Hops([items]).scores(0, users[owners.to(users.device)], candidates).cpu()
    rank = 1 + ((scores[:, 1:] >= scores[:, :1]) & (rivals >= 0)).sum(1).double()
    gains = {"recall": torch.ones_like(rank), "ndcg": 1 / (rank + 1).log2()}
    return {
        f"sampled_{name}@{k}": (gain * (rank <= k)).mean().item() for name, gain in gains.items() for k in SAMPLED_KS
    }


def _geometry(users: Tensor, items: Tensor, train: Graph, seed: int) -> dict[str, float]:
    """Alignment over train pairs, and uniformity over users and items together, each on a seeded sample."""
    generator = torch.Generator().manual_seed(seed)
    few = train.nnz <= _GEOMETRY_PAIRS
    entries = torch.arange(train.nnz) if few else torch.randint(train.nnz, (_GEOMETRY_PAIRS,), generator=generator)
    owners = torch.searchsorted(train.indptr, entries, right=True) - 1
    gaps = F.normalize(users[owners.to(users.device)]) - F.normalize(items[train.indices[entries].to(users.device)])
    some = [
        side[_sample(torch.arange(len(side)), _GEOMETRY_ROWS, generator).to(side.device)] for side in (users, items)
    ]
    distances = torch.pdist(F.normalize(torch.cat(some)))
    return {
        "alignment": gaps.square().sum(1).mean().item(),
        "uniformity": distances.square().mul(-2).exp().mean().log().item(),
    }
