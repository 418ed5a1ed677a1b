"""Measure serving: one user's latency, or the accuracy of fold-in."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fastgcl import MODELS, Dataset, Graph, Trainer, XSimGCL, load
from fastgcl.data import pairs

K = 20


def latency(args: argparse.Namespace) -> None:
    data = Dataset.load(args.data) if args.data else Dataset.generate(31_668, 38_048, 1_237_259)
    with tempfile.TemporaryDirectory() as folder:
        XSimGCL(data).save(folder)
        model = load(folder)
    users, items = model.embeddings()
    rivals: dict[str, Callable[[int, str], Any]] = {
        "torch.mv + torch.topk": lambda row, _: torch.topk(torch.mv(items, users[row]), K),
        "recommend": lambda _, user: model.recommend([user], K),
    }
    rows = torch.randint(data.num_users, (2000,), generator=torch.Generator().manual_seed(0)).tolist()
    for row in rows[:20]:
        scores = (items @ users[row]).index_fill(0, items_of(data.seen, row), -torch.inf)
        found = [score for _, score in model.recommend(data.user_ids[row], K, scores=True)]
        torch.testing.assert_close(torch.tensor(found), scores.topk(K).values, rtol=1e-4, atol=0)
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for part in range(0, len(rows), 50):
        for name, rival in rivals.items():
            for row in rows[part : part + 50]:
                user, began = data.user_ids[row], time.perf_counter()
                rival(row, user)
                seconds[name].append(time.perf_counter() - began)
    print(f"top {K} of {data.num_items:,} items, {torch.get_num_threads()} threads")
    bare = statistics.median(next(iter(seconds.values())))
    for name, times in seconds.items():
        median, tail = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"{name:<24}median {median * 1e6:6.0f} µs   99% {tail * 1e6:6.0f} µs   {median / bare:.2f}×")


def fold_in(args: argparse.Namespace) -> None:
    """A fifth of the users are left out of one run and trained on in another. Both rank the same unseen items."""
    data = Dataset.load(args.data) if args.data else Dataset.generate()
    able = ((data.train.degrees() > 0) & (data.test.degrees() > 0)).nonzero().squeeze(1)
    new = able[torch.randperm(len(able), generator=torch.Generator().manual_seed(0))[: len(able) // 5]]
    train, valid = (pairs.select(one, ~torch.isin(one.pairs()[0], new).numpy()) for one in (data.train, data.valid))
    with_them, without = MODELS[args.model](data), MODELS[args.model](replace(data, train=train, valid=valid))
    for model in (with_them, without):
        Trainer(model, args.epochs, lr=args.lr, eval_every=2, progress=False).fit()
    recalls: dict[str, list[float]] = {"trained on": [], "folded in": []}
    for row in new.tolist():
        own, seen, wanted = (data.item_ids.take(items_of(one, row)) for one in (data.train, data.seen, data.test))
        folded = [item for item in without.fold_in(own, K + len(seen)) if item not in seen][:K]
        for name, found in zip(recalls, (with_them.recommend(data.user_ids[row], K), folded), strict=True):
            recalls[name].append(len({*found} & {*wanted}) / len(wanted))
    trained, folded_in = map(statistics.fmean, recalls.values())
    print(f"Recall@{K} of {len(new):,} users: trained on {trained:.4f}, folded in {folded_in:.4f}")
    print(f"fold-in gets {folded_in / trained:.0%}")


def items_of(graph: Graph, row: int) -> Tensor:
    return graph.indices[graph.indptr[row] : graph.indptr[row + 1]].long()


def main() -> None:
    cases = {"latency": latency, "fold-in": fold_in}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases, nargs="?", default="latency")
    parser.add_argument("--data", help="default: generated")
    parser.add_argument("--model", choices=MODELS, default="xsimgcl", help="for fold-in")
    parser.add_argument("--epochs", type=int, default=8, help="for fold-in")
    parser.add_argument("--lr", type=float, default=5e-3, help="for fold-in")
    args = parser.parse_args()
    cases[args.case](args)


if __name__ == "__main__":
    main()
