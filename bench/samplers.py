"""The negative samplers side by side, with MixGCF's two ablations.

python -m bench.samplers DATA [--seeds 0 1 2] [--rows NAME...]
"""

import json
from argparse import ArgumentParser
from typing import Any

import numpy as np

from fastgcl import Dataset, MixGCF, Trainer

ROWS: dict[str, dict[str, Any]] = {
    "LightGCN, uniform": {"sampler": "uniform"},
    "LightGCN, popularity": {"sampler": "popularity"},
    "LightGCN, DNS": {"sampler": "dns"},
    "LightGCN, MixGCF": {},
    "LightGCN, MixGCF without positive mixing": {"positive_mixing": False},
    "LightGCN, MixGCF without hop mixing": {"hop_mixing": False},
    "NGCF, uniform": {"encoder": "ngcf", "sampler": "uniform"},
    "NGCF, MixGCF": {"encoder": "ngcf"},
}
# The same for every row. Each run keeps its best epoch on the validation split.
TRAINING: dict[str, Any] = {"lr": 0.005, "batch_size": 4096, "epochs": 100, "patience": 5, "min_epochs": 10, "ks": [20]}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="NAME")
    args = parser.parse_args()
    data, table = Dataset.load(args.data), ["| encoder, negatives | Recall@20 | NDCG@20 | kept epochs |"]
    for name in args.rows:
        results = []
        for seed in args.seeds:
            results.append(Trainer(MixGCF(data, seed=seed, **ROWS[name]), seed=seed, progress=False, **TRAINING).fit())
            print(
                json.dumps({"row": name, "seed": seed, "epoch": results[-1].best_epoch} | results[-1].test), flush=True
            )
        metrics = ([result.test[metric] for result in results] for metric in ("recall@20", "ndcg@20"))
        cells = [f"{np.mean(runs):.4f} ± {np.std(runs, ddof=1):.4f}" for runs in metrics]
        table.append(f"| {' | '.join([name, *cells, ', '.join(str(result.best_epoch) for result in results)])} |")
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
