"""Metrics over several seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

Metrics = Mapping[str, float]


def mean_and_spread(runs: Sequence[Metrics]) -> tuple[dict[str, float], dict[str, float]]:
    """The mean and the sample standard deviation of each metric that every run has. One run has no deviation."""
    values = {name: [run[name] for run in runs] for name in runs[0] if all(name in run for run in runs)}
    deviations = {name: stdev(found) for name, found in values.items()} if len(runs) > 1 else {}
    return {name: fmean(found) for name, found in values.items()}, deviations


def worded(name: str, means: Metrics, deviations: Metrics) -> str:
    """Such as ``0.0726 ± 0.0003``. It is empty for a metric that was not measured."""
    if name not in means:
        return ""
    return f"{means[name]:.4f}" + (f" ± {deviations[name]:.4f}" if name in deviations else "")
