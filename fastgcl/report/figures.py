"""The report's charts. A group keeps one colour throughout, and the page names the colours."""

import io
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastgcl.report import analysis
from fastgcl.report.runs import Group, Run

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def colours(count: int) -> list[str]:
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    return [to_hex(colour) for colour in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def svg(figure: Figure) -> bytes:
    """The same bytes for the same figure."""
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "fastgcl"}):
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def loss_curves(groups: Sequence[Group]) -> Figure | None:
    return _curves(groups, "training loss", lambda run: {record["epoch"]: record["loss"] for record in run.history})


def metric_curves(groups: Sequence[Group], metric: str) -> Figure | None:
    splits = {run.settings["select"] for run, _ in _each_run(groups) if run.curve(metric)}
    title = f"{metric} on {' or '.join(sorted(splits))}"
    return _curves(groups, title, lambda run: {epoch: found[metric] for epoch, found in run.curve(metric)})


def alignment_against_uniformity(groups: Sequence[Group]) -> Figure | None:
    figure, axes = _chart("uniformity (lower is more even)", "alignment (lower is closer)")
    for run, colour in _each_run(groups):
        if path := [(found["uniformity"], found["alignment"]) for _, found in run.curve("alignment")]:
            axes.plot(*zip(*path, strict=True), ".-", color=colour, linewidth=1, markersize=4, alpha=0.6)
        if run.test:
            axes.plot(run.test["uniformity"], run.test["alignment"], "o", color=colour, mec="white", ms=9, zorder=3)
    return figure if axes.lines else None


def recall_by_popularity(groups: Sequence[Group]) -> Figure | None:
    figure, axes = _chart("items by popularity", f"test pairs found in the top {analysis.K}")
    places, width = np.arange(analysis.GROUPS), 0.8 / len(groups)
    for at, (group, colour) in enumerate(zip(groups, colours(len(groups)), strict=True)):
        if found := [run.by_popularity for run in group.runs if run.by_popularity]:
            spread = np.std(found, 0, ddof=1) if len(found) > 1 else None
            axes.bar(places - 0.4 + (at + 0.5) * width, np.mean(found, 0), width, yerr=spread, color=colour)
    axes.set_xticks(places, ["rarest", *map(str, places[1:-1] + 1), "most popular"])
    axes.grid(False, axis="x")
    return figure if axes.patches else None


def circle(found: analysis.Circle, colour: str, top: float) -> Figure:
    """Rings that are darker where embeddings are denser, over the density by angle. ``top`` ends both scales."""
    figure = Figure(figsize=(3.1, 3.9), layout="constrained")
    cells = figure.add_gridspec(2, 1, height_ratios=(2.4, 1))
    ring, flat = figure.add_subplot(cells[0], projection="polar"), figure.add_subplot(cells[1])
    angles, shade = np.linspace(-math.pi, math.pi, len(found.users)), PowerNorm(0.5, 0, top)
    for name, density, radii, style in (
        ("users", found.users, (0.8, 1), "-"),
        ("items", found.items, (0.55, 0.75), "--"),
    ):
        ring.pcolormesh(angles, radii, [density[:-1]], cmap="GnBu", norm=shade, edgecolors="face", linewidth=0.4)
        flat.plot(np.degrees(angles), density, style, color=colour, linewidth=1.3, label=name)
    ring.set(ylim=(0, 1))
    ring.set_axis_off()
    flat.set(xlim=(-180, 180), ylim=(0, 1.05 * top), xticks=range(-180, 181, 90), xlabel="angle", ylabel="density")
    flat.spines[["top", "right"]].set_visible(False)
    flat.legend(ncols=2, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 0.95))
    return figure


def _each_run(groups: Sequence[Group]) -> Iterator[tuple[Run, str]]:
    return ((run, colour) for group, colour in zip(groups, colours(len(groups)), strict=True) for run in group.runs)


def _chart(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    return figure, axes


def _curves(groups: Sequence[Group], title: str, values: Callable[[Run], dict[int, float]]) -> Figure | None:
    figure, axes = _chart("epoch", title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for run, colour in _each_run(groups):
        if found := values(run):
            axes.plot([*found], [*found.values()], ".-", color=colour, linewidth=1.3, markersize=3)
        if run.best_epoch in found:
            axes.plot(run.best_epoch, found[run.best_epoch], "o", color=colour, mec="white", ms=9, zorder=3)
    return figure if axes.lines else None
