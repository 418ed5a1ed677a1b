"""Search XSimGCL's settings with Optuna. Trials are compared on the validation split, never on test.

python examples/optuna_search.py [--data PATH] [--trials 8] [--epochs 30]
"""

from argparse import ArgumentParser
from typing import Any

import optuna

from fastgcl import Dataset, Trainer, XSimGCL

METRIC = "recall@20"
# Contrastive models get worse before they get better, so no trial is pruned before this epoch.
WARM_UP = 12


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder, a file or a data set's name (default: generated)")
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()
    data = Dataset.load(args.data) if args.data else Dataset.generate(400, 300, 6000)

    def objective(trial: optuna.Trial) -> float:
        def report(record: dict[str, Any]) -> None:
            trial.report(record["valid"][METRIC], record["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned

        model = XSimGCL(
            data,
            eps=trial.suggest_float("eps", 0.05, 0.3),
            cl_weight=trial.suggest_float("cl_weight", 0.01, 1.0, log=True),
            temperature=trial.suggest_float("temperature", 0.1, 0.4),
        )
        # The Trainer's seed is the same in each trial, and so is the split that it holds out.
        result = Trainer(model, epochs=args.epochs, metric=METRIC, callback=report, progress=False).fit()
        trial.set_user_attr("test", result.test[METRIC])
        return result.valid[METRIC]

    sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(n_warmup_steps=WARM_UP)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(objective, n_trials=args.trials)
    print("best settings:", study.best_params)
    print(f"{METRIC}: valid {study.best_value:.4f}, test {study.best_trial.user_attrs['test']:.4f}")


if __name__ == "__main__":
    main()
