"""``fastgcl train``."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastgcl import checks
from fastgcl.cli import flags, output, two_stage
from fastgcl.cli.data_options import add_data_options, load_data

if TYPE_CHECKING:
    from fastgcl.data import Dataset

HELP = "train a model and report its accuracy"


def add_arguments(parser: ArgumentParser) -> None:
    from fastgcl.models import MODELS

    models = parser.add_subparsers(dest="model", required=True, metavar="MODEL", title="models")
    for name, model in MODELS.items():
        summary = (model.__doc__ or "").partition("\n")[0]
        one = models.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add = one.add_argument
        add("--data", metavar="PATH", help="a folder, a file or a data set's name (default: generated)")
        add("--out", metavar="DIR", help="save the model and a checkpoint there after each epoch")
        add("--resume", action="store_true", help="go on from the last finished epoch in --out")
        add("--overwrite", action="store_true", help="replace the run or the model in --out")
        add("--seeds", type=int, metavar="N", help="train N times, from --seed up, and give the mean and the spread")
        add("--json", action="store_true", help="print one JSON object on stdout")
        if name == "gdmsr":
            two_stage.add_flags(one)
        else:
            flags.add_model_flags(one, model)
            flags.add_trainer_flags(one, model)
        add_data_options(one)


def run(args: Namespace) -> None:
    from fastgcl.training import ranks

    with ranks.joined(getattr(args, "device", None)):
        try:
            runs = [_train(args, _data(args))] if args.seeds is None else _train_seeds(args)
        except KeyboardInterrupt:
            if args.out is None:
                raise
            raise KeyboardInterrupt(f"{args.out} keeps every finished epoch; go on with --resume") from None
        if ranks.is_first():
            _show(args, runs)


def _say(args: Namespace, text: str) -> None:
    from fastgcl.training import ranks

    if ranks.is_first() and getattr(args, "progress", True):
        print(output.printable(text), file=sys.stderr)


def _data(args: Namespace) -> Dataset:
    data = load_data(args.data, args)
    counts = ", ".join(f"{count:,} {name}" for name, count in data.counts().items() if count)
    _say(args, f"{'generated data (give --data for your own)' if data.generated else data.name}: {counts}")
    for note in data.notes:
        _say(args, f"note: {note}")
    return data


def _train_seeds(args: Namespace) -> list[dict[str, Any]]:
    """Each run is the one that its ``--seed`` alone would give, in a folder of its own."""
    from fastgcl.folder import Folder

    if args.out is not None and Folder(args.out).holds_model():
        raise FileExistsError(f"{args.out} holds one run, but --seeds needs a folder of runs; choose another folder")
    first, runs, data = getattr(args, "seed", 0), [], None
    for seed in range(first, first + checks.whole("seeds", args.seeds, 1)):
        out = None if args.out is None else Path(args.out) / f"seed-{seed}"
        one = Namespace(**vars(args) | {"seed": seed, "out": out})
        data = _data(one) if data is None or args.split else data
        _say(args, f"seed {seed}")
        runs.append(_train(one, data))
    return runs


def _train(args: Namespace, data: Dataset) -> dict[str, Any]:
    from fastgcl.models import MODELS
    from fastgcl.training import Trainer

    stage = two_stage.FirstStage(args) if args.model == "gdmsr" else None
    published, kind = data.published.get(args.model, {}), stage.backbone if stage else MODELS[args.model]
    model = kind(data, **flags.model_settings(args, kind, published))
    saving = {"out": args.out, "resume": args.resume, "overwrite": args.overwrite}
    trainer = Trainer(model, **flags.trainer_settings(args, published), refine=stage, **saving)
    result = trainer.fit()
    if args.out is not None:
        _say(args, f"saved to {args.out}")
    facts = {"model": args.model, "data": model.data.counts(), "generated": data.generated}
    facts |= stage.facts if stage else {}
    return {**facts, "settings": model.settings | trainer.settings, **asdict(result)}


def _show(args: Namespace, runs: list[dict[str, Any]]) -> None:
    from fastgcl.training.spread import mean_and_spread

    first = runs[0]
    if args.json and args.seeds is None:
        print(json.dumps(first))
    elif args.json:
        means, deviations = mean_and_spread([run["test"] for run in runs])
        shared = {name: first[name] for name in ("model", "backend", "data", "generated", "select")}
        print(json.dumps({**shared, "test": means, "test_std": deviations, "runs": runs}))
    elif first["test"]:
        epochs = ", ".join(str(run["best_epoch"]) for run in runs)
        how = {"valid": "best on valid", "test": "best on test, as the papers choose", "last": "the last"}
        seeds = f", mean ± standard deviation of {len(runs)} seeds" if len(runs) > 1 else ""
        sample = ", a seeded sample" if first["settings"]["eval_users"] else ""
        title = f"{args.model} on test: epoch {epochs} ({how[first['select']]}){seeds}{sample}"
        output.print_metrics(title, [run["test"] for run in runs])
    else:
        print(f"{args.model} is trained; there is no test split, so there are no metrics")
