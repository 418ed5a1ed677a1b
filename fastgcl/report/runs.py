"""Folders as runs, and runs that differ only by seed as one group."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgcl.folder import FIRST_STAGE, MANIFEST, Folder
from fastgcl.models.saving import describe, load
from fastgcl.report import analysis
from fastgcl.training.evaluation import KS, evaluate
from fastgcl.training.trainer import sampling_notes


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]  # of the data, the model and the trainer
    history: list[dict[str, Any]]
    best_epoch: int | None
    test: dict[str, float]
    notes: list[str]
    by_popularity: list[float] | None
    circle: analysis.Circle

    def curve(self, metric: str) -> list[tuple[int, dict[str, float]]]:
        """Each epoch that was scored by ``metric``, with all of its metrics."""
        scored = ((record["epoch"], record.get(self.settings["select"], {})) for record in self.history)
        return [(epoch, metrics) for epoch, metrics in scored if metric in metrics]


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]


def read_groups(folders: Iterable[str | os.PathLike[str]]) -> list[Group]:
    """A folder that is not a saved model stands for the ones inside it."""
    paths = [*dict.fromkeys(path for folder in folders for path in _find(Folder(folder)))]
    if not paths:
        raise ValueError("there are no folders to report on; name at least one saved model")
    alike: dict[str, list[Run]] = {}
    for run in map(_read, paths):
        key = json.dumps([str(run.path.parent), run.settings | {"seed": None}], sort_keys=True)
        # The same seed again is no further sample.
        repeated = any(other.settings.get("seed") == run.settings.get("seed") for other in alike.get(key, []))
        alike.setdefault(str(run.path) if repeated else key, []).append(run)
    places = [runs[0].path if len(runs) == 1 else _place(runs, paths) for runs in alike.values()]
    root = os.path.commonpath([place.parent for place in places])
    return [Group(str(place.relative_to(root)), runs) for place, runs in zip(places, alike.values(), strict=True)]


def _place(runs: list[Run], paths: list[Path]) -> Path:
    """The folder that holds a group, if it holds nothing else; otherwise the group's first run."""
    parent = runs[0].path.parent
    return parent if sum(path.parent == parent for path in paths) == len(runs) else runs[0].path


def _find(folder: Folder) -> list[Path]:
    inside = [] if folder.holds_model() else [*folder.path.glob(f"*/{MANIFEST}"), *folder.path.glob(f"*/*/{MANIFEST}")]
    inside = [file for file in inside if file.parent.name != FIRST_STAGE]
    if not inside:
        folder.manifest()  # says why it is no saved model
    return sorted(file.parent.resolve() for file in inside) or [folder.path.resolve()]


def _read(path: Path) -> Run:
    model = load(path, frozen=True)
    data, (users, items), run, saved = model.data, model.embeddings(), model.run or {}, describe(model)
    name = data.name + " (generated)" * (data.generated and data.name != "generated")
    settings = {"model": saved["name"] or saved["class"], "data": name}
    settings |= {f"{kind} in data": count for kind, count in data.counts().items()}
    settings |= saved["settings"] | run.get("settings", {}) | {"backend": run.get("backend")}
    test, notes = run.get("test", {}), list(run.get("notes", []))
    if run and not run["finished"]:
        notes.append(f"unfinished: {len(run['history'])} of {settings['epochs']} epochs are done")
    if data.test.nnz and not test:
        test = evaluate(users, items, data, "test", settings.get("ks", KS), eval_users=analysis.MOST_USERS)
        if test["users"] < data.test.degrees().count_nonzero():
            notes += sampling_notes(analysis.MOST_USERS, 0)
    by_popularity = analysis.recall_by_popularity(users, items, data) if data.test.nnz else None
    circle = analysis.on_circle(users, items)
    return Run(path, settings, run.get("history", []), run.get("best_epoch"), test, notes, by_popularity, circle)
