"""Each backbone with no relations, all of them, those that GDMSR keeps, and a random four fifths.

python -m bench.social_table DATA [--backbones NAME...] [--seeds 0 1 2] [--plant SHARE] [--cache DIR]
"""

import json
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from bench.social_planted import plant
from fastgcl import Dataset, Graph, Trainer
from fastgcl.data import pairs
from fastgcl.models.social import BACKBONES
from fastgcl.models.social.removal import Removal
from fastgcl.training.denoising import denoise

# The model's settings and the Trainer's, chosen on Ciao's validation split with the full graph.
SETTINGS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "sociallightgcn": ({"reg": 1e-3}, {"lr": 0.03, "epochs": 16}),
    "diffnetpp": ({"reg": 0.1}, {"lr": 0.01, "epochs": 12}),
    "mhcn": ({"reg": 4e-3}, {"lr": 0.03, "epochs": 14}),
}
SHARED: dict[str, Any] = {"batch_size": 16384, "eval_every": 2, "ks": [20], "sampled_items": 100, "progress": False}


def graphs(data: Dataset, seed: int, planted: float, cache: Path | None) -> dict[str, Graph]:
    """One denoiser, trained to remove 20%, gives the scores for all three shares."""
    social = data.social
    assert social is not None
    social = plant(social, planted, False, seed)[0]
    folder = cache and cache / f"denoiser-{seed}-{planted}"
    scores = denoise(
        data.with_social(social), drop=0.2, seed=seed, progress=False, out=folder, resume=cache is not None
    ).scores
    masks = {"no graph": np.zeros(social.nnz, bool), "full graph": np.ones(social.nnz, bool)}
    masks |= {f"GDMSR {drop:.0%}": Removal(0).dropping(drop, social).keep(social, scores) for drop in (0.1, 0.2, 0.4)}
    masks["random 20%"] = np.random.default_rng(seed).permutation(masks["GDMSR 20%"])
    return {name: pairs.select(social, mask) for name, mask in masks.items()}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--plant", type=float, default=0, help="first add this share of random relations")
    parser.add_argument("--cache", type=Path, help="keep the denoisers there for later runs")
    args = parser.parse_args()
    data = Dataset.load(args.data)
    recalls: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in args.seeds:
        for name, social in graphs(data, seed, args.plant, args.cache).items():
            for backbone in args.backbones:
                settings, training = SETTINGS[backbone]
                model = BACKBONES[backbone](data.with_social(social), dim=16, layers=2, seed=seed, **settings)
                result = Trainer(model, seed=seed, **SHARED, **training).fit()
                recalls[name][backbone].append(result.test["recall@20"])
                run = {"backbone": backbone, "graph": name, "seed": seed, "epoch": result.best_epoch}
                print(json.dumps(run | {"valid": result.valid["recall@20"], "test": result.test}), flush=True)
    print("| Recall@20 |", " | ".join(args.backbones), "|")
    for name, row in recalls.items():
        print(f"| {name} |", *(f"{np.mean(runs):.4f} ± {np.std(runs, ddof=1):.4f} |" for runs in row.values()))


if __name__ == "__main__":
    main()
