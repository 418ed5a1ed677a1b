"""``fastgcl train``."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from fastgcl.cli import flags
from fastgcl.cli.data_options import add_data_options, load_data

HELP = "train a model and report its accuracy"


def add_arguments(parser: ArgumentParser) -> None:
    from fastgcl.models import MODELS

    models = parser.add_subparsers(dest="model", required=True, metavar="MODEL", title="models")
    for name, model in MODELS.items():
        summary = (model.__doc__ or "").partition("\n")[0]
        one = models.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.add_argument("--data", metavar="PATH", help="a folder, a file or a data set's name (default: generated)")
        one.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        flags.add_model_flags(one, model)
        flags.add_trainer_flags(one, model)
        add_data_options(one)


def run(args: Namespace) -> None:
    from fastgcl.models import MODELS
    from fastgcl.training import Trainer

    data = load_data(args.data, args)
    print(data, "(generated)" * data.generated, *data.notes, file=sys.stderr)
    published, kind = data.published.get(args.model, {}), MODELS[args.model]
    model = kind(data, **flags.model_settings(args, kind, published))
    result = Trainer(model, **flags.trainer_settings(args, published)).fit()
    summary = {"model": args.model, "data": model.data.counts(), "settings": model.settings, **asdict(result)}
    print(json.dumps(summary if args.json else result.test))
