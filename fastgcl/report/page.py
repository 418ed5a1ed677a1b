"""The report as HTML, with its charts and its style inside it. It has no script and fetches nothing."""

import os
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files as package_files
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from fastgcl import __version__, files
from fastgcl.report import analysis, figures
from fastgcl.report.runs import Group, read_groups
from fastgcl.training.spread import mean_and_spread, worded

_LATEX = {ord(one): f"\\{one}" for one in "&%$#_{}"} | {
    ord(one): f"\\text{name}{{}}"
    for one, name in {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}.items()
}


def write_report(folders: Iterable[str | os.PathLike[str]], path: str | os.PathLike[str] = "report.html") -> None:
    """Compare the saved models in ``folders``. Runs in one folder that differ only by seed are averaged."""
    files.suffix(path, (".html", ".htm"))
    groups = read_groups([folders] if isinstance(folders, str | os.PathLike) else folders)
    with files.replacing(path) as partial:
        partial.write_text("\n".join(_page(groups)), encoding="utf-8", errors="backslashreplace")


def _page(groups: list[Group]) -> Iterator[str]:
    colours = figures.colours(len(groups))
    names = [
        f'<span class="run"><i style="background:{colour}"></i>{escape(group.label)}</span>'
        for group, colour in zip(groups, colours, strict=True)
    ]
    metric = groups[0].runs[0].settings.get("metric", "recall@20")
    legend = f'<p class="legend">{" ".join(names)}</p>'
    yield '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>fastgcl report</title>'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<style>{(package_files('fastgcl.report') / 'style.css').read_text()}</style></head><body>"
    yield "<h1>fastgcl report</h1>"
    yield from _results(groups, names, metric)
    yield from _section(
        "Learning curves",
        legend,
        _figure(figures.metric_curves(groups, metric), "Accuracy by epoch. A large dot marks the epoch that was kept."),
        _figure(figures.loss_curves(groups), "Loss by epoch. Models with different losses do not compare."),
    )
    yield from _section(
        "Geometry and popularity",
        legend,
        _figure(
            figures.alignment_against_uniformity(groups),
            "Alignment against uniformity. A line follows a run's epochs, and a large dot is the saved model.",
        ),
        _figure(
            figures.recall_by_popularity(groups),
            f"Recall by item popularity. Each group of items holds 1/{analysis.GROUPS} of the train pairs. "
            f"At most {analysis.MOST_USERS:,} users are sampled.",
        ),
    )
    circles = [group.runs[0].circle for group in groups]
    top = max(2.0, *(value for circle in circles for value in circle.users + circle.items))
    yield from _section(
        "Embeddings on the circle",
        f"<p>Up to {analysis.MOST_POINTS:,} users (outer ring) and items (inner ring) of each row's first run, "
        "projected on their two principal directions and normalised. Darker is denser; an even ring is uniform.</p>",
        *(
            _figure(figures.circle(circle, colour, top), f"Embeddings of {group.label} on the circle", name)
            for group, circle, colour, name in zip(groups, circles, colours, names, strict=True)
        ),
    )
    yield from _settings(groups, names)
    yield f"<footer>Made by fastgcl {__version__}.</footer></body></html>\n"


def _results(groups: list[Group], names: list[str], metric: str) -> Iterator[str]:
    scores = [mean_and_spread([run.test for run in group.runs]) for group in groups]
    everything = [*dict.fromkeys(name for means, _ in scores for name in means if name != "users")]
    k = metric.partition("@")[2]
    leading = [f"{name}@{k}" for name in ("recall", "ndcg", "coverage") if f"{name}@{k}" in everything]
    head = ["run", "model", "data", "seeds", *leading, "epoch kept", "chosen on", "s / epoch"]
    rows = []
    for group, name, score in zip(groups, names, scores, strict=True):
        settings, seconds = group.runs[0].settings, [r["seconds"] for run in group.runs for r in run.history]
        cells = [settings["model"], settings["data"], len(group.runs), *(worded(one, *score) for one in leading)]
        cells += [[run.best_epoch for run in group.runs], settings.get("select"), seconds and f"{fmean(seconds):.2f}"]
        rows.append([name, *map(_text, cells)])
    yield "<h2>Results on the test split</h2>"
    yield _table(head, rows)
    if any(len(group.runs) > 1 for group in groups):
        yield "<p>Several seeds give the mean ± the sample standard deviation.</p>"
    noted: dict[str, dict[str, None]] = {}
    for group, name in zip(groups, names, strict=True):
        for note in (note for run in group.runs for note in run.notes):
            noted.setdefault(note, {})[name] = None
    yield from (f'<p class="note">{" ".join(who)}: {escape(note)}</p>' for note, who in noted.items())
    rows = [[escape(name), *(worded(name, *score) for score in scores)] for name in everything]
    yield f"<details><summary>Every metric</summary>{_table(['metric', *names], rows)}</details>"
    lines = [["Run", *leading]]
    lines += [[g.label, *(worded(one, *score) for one in leading)] for g, score in zip(groups, scores, strict=True)]
    yield f"<details><summary>As LaTeX</summary><pre>{escape(_latex(lines))}</pre></details>"


def _settings(groups: list[Group], names: list[str]) -> Iterator[str]:
    columns = [group.runs[0].settings | {"seed": [run.settings.get("seed") for run in group.runs]} for group in groups]
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [[escape(key), *(_text(column.get(key)) for column in columns)] for key in keys]
    yield "<h2>Settings</h2>"
    if differing := [row for row in rows if len(set(row[1:])) > 1]:
        yield _table(["differs", *names], differing)
    shared = [row[:2] for row in rows if len(set(row[1:])) == 1 and row[1] != _text(None)]
    yield f"<dl>{''.join(f'<div><dt>{key}</dt><dd>{value}</dd></div>' for key, value in shared)}</dl>"


def _section(title: str, lead: str, *charts: str) -> Iterator[str]:
    if any(charts):
        yield f'<h2>{title}</h2>{lead}<div class="charts">{"".join(charts)}</div>'


def _figure(figure: Figure | None, text: str, caption: str | None = None) -> str:
    if figure is None:
        return ""
    image = f'<img alt="{escape(text)}" src="data:image/svg+xml;base64,{b64encode(figures.svg(figure)).decode()}">'
    width = round(figure.get_figwidth() * 96)
    return f'<figure style="width:{width}px">{image}<figcaption>{caption or escape(text)}</figcaption></figure>'


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are HTML already."""
    lines = ["".join(f"<th>{cell}</th>" for cell in head), *("".join(f"<td>{c}</td>" for c in row) for row in rows)]
    return f'<div class="wide"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or _text(None)
    return "–" if value is None or value == "" else escape(str(value))


def _latex(rows: list[list[str]]) -> str:
    head, *body = (" & ".join(cell.translate(_LATEX).replace("±", r"$\pm$") for cell in row) + r" \\" for row in rows)
    columns = "l" + "r" * (len(rows[0]) - 1)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", head, r"\hline", *body, r"\end{tabular}"])
