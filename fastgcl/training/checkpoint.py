"""A training run's folder. After each epoch it is a saved model of the best epoch, and a place to go on from."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from torch import Tensor

from fastgcl.folder import Folder, Manifest, Tensors
from fastgcl.models import Recommender, saving
from fastgcl.training import ranks
from fastgcl.training.optimizer import Adam


class Checkpoint:
    """Every rank calls each method, and rank 0 alone writes. The files hold whole tables, whatever the ranks."""

    def __init__(self, path: str | os.PathLike[str], model: Recommender) -> None:
        self.folder, self.model = Folder(path), model
        self.files: dict[str, str] = {}

    @cached_property
    def facts(self) -> Manifest:
        """First read once the data is split."""
        return {"model": saving.describe(self.model), "data": saving.describe_data(self.model.data)}

    @contextmanager
    def held(self, resume: bool, overwrite: bool) -> Iterator[Manifest | None]:
        """Take the folder, and give the manifest of the run to go on from, if there is one."""
        with ExitStack() as stack:
            before = ranks.from_first(lambda: stack.enter_context(self.folder.writing()))
            if before is not None and not overwrite:
                self._check_resumable(before, resume)
                self.files = dict(before["files"])
            yield before if self.files else None

    def restore(self, before: Manifest, settings: dict[str, Any], optimizer: Adam) -> Tensors:
        """Put the last epoch into the model and the optimiser, and give the best epoch's weights."""
        self._check_same_run(before, saving.as_json(settings))
        self.model.restore(self._read("last.weights"))
        stored = self._read("last.adam")
        for name, tensor in self._adam(optimizer).items():
            tensor.copy_(stored[name])
        return self._read("best.weights") if "best.weights" in self.files else {}

    def write(self, run: dict[str, Any], best_epoch: int, optimizer: Adam) -> None:
        """Store the epoch that has just ended, which is ``run``'s last."""
        epoch, files = len(run["history"]), self.files
        if "data" not in files:
            files["data"] = ranks.from_first(lambda: saving.put_data(self.folder, self.model.data))
        files["last.weights"] = self._put("weights", self.model.state_dict())
        files["last.adam"] = self._put("adam", self._adam(optimizer))
        files.pop("last.embeddings", None)
        if run["best_epoch"] == epoch:
            sides = self.model.embeddings()
            files["last.embeddings"] = ranks.from_first(lambda: saving.put_embeddings(self.folder, *sides))
        if best_epoch == epoch:
            files |= {f"best.{kind}": files[f"last.{kind}"] for kind in ("weights", "embeddings")}
        self.commit(run, best_epoch)

    def commit(self, run: dict[str, Any], best_epoch: int) -> None:
        """``run["best_epoch"]`` is the epoch to serve. ``best_epoch`` is the one to beat, or 0."""
        served = "last" if run["best_epoch"] == len(run["history"]) else "best"
        self.files |= {kind: self.files[f"{served}.{kind}"] for kind in ("weights", "embeddings")}
        contents = {**self.facts, "run": run, "checkpoint": {"best_epoch": best_epoch}}
        ranks.from_first(lambda: self.folder.commit(contents, self.files))

    def _adam(self, optimizer: Adam) -> Tensors:
        """The optimiser's live tensors, named after their parameters: ``table.mean`` for ``0.mean``."""
        names = {id(parameter): name for name, parameter in self.model.named_parameters()}
        keyed = {tuple(key.split(".")): tensor for key, tensor in optimizer.tensors().items()}
        return {f"{names[id(optimizer.parameters[int(at)])]}.{part}": x for (at, part), x in keyed.items()}

    def _is_split(self, name: str, tensor: Tensor) -> bool:
        return tensor.dim() == 2 and name.partition(".")[0] in self.model.sharded

    def _put(self, kind: str, tensors: Mapping[str, Tensor]) -> str:
        if (shard := self.model.shard) is not None:
            tensors = {name: ranks.gathered(shard, x) if self._is_split(name, x) else x for name, x in tensors.items()}
        return ranks.from_first(lambda: self.folder.put(kind, tensors))

    def _read(self, role: str) -> Tensors:
        tensors = self.folder.read(role)[1][role]
        if (shard := self.model.shard) is not None:
            return {name: shard.own(x) if self._is_split(name, x) else x for name, x in tensors.items()}
        return tensors

    def _check_resumable(self, before: Manifest, resume: bool) -> None:
        path = self.folder.path
        if "checkpoint" not in before:
            raise FileExistsError(
                f"{path} holds a saved model with no checkpoint; choose another folder, or replace it with --overwrite"
            )
        if not resume:
            done = len(before["run"]["history"])
            raise FileExistsError(
                f"{path} holds a run that reached epoch {done}; go on with --resume, replace it with --overwrite, "
                "or choose another folder"
            )

    def _check_same_run(self, before: Manifest, settings: dict[str, Any]) -> None:
        path, done = self.folder.path, len(before["run"]["history"])
        if differences := [*self._differences(before, settings)]:
            raise ValueError(
                f"the run in {path} cannot be resumed: {'; '.join(differences)}. Only epochs may change; "
                "repeat the run's data and settings, or choose another folder"
            )
        if settings["epochs"] < done:
            raise ValueError(
                f"epochs is {settings['epochs']}, but the run in {path} has done {done}; use {done} or more"
            )

    def _differences(self, before: Manifest, settings: dict[str, Any]) -> Iterator[str]:
        model, data = self.facts["model"], self.facts["data"]
        if model["class"] != before["model"]["class"]:
            yield f"the model is {model['class']}, but was {before['model']['class']}"
            return
        # A setting that a later release added is taken to have had its default.
        defaults = saving.as_json(type(self.model).defaults())
        yield from dict.fromkeys(
            _changes(model["settings"], defaults | before["model"]["settings"])
            + _changes(settings, settings | before["run"]["settings"] | {"epochs": settings["epochs"]})
        )
        if data["fingerprint"] != before["data"]["fingerprint"]:
            counts = ", ".join(_changes(data["counts"], before["data"]["counts"]))
            yield f"the data differs ({counts or 'the same counts, but other ids or pairs'})"


def _changes(now: Mapping[str, Any], then: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} is {value!r}, but was {then.get(name)!r}" for name, value in now.items() if value != then.get(name)
    ]
