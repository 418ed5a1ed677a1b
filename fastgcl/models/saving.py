"""A model to a folder and back."""

import json
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastgcl.data import Dataset, IdMap
from fastgcl.folder import Folder, Manifest, Tensors
from fastgcl.graph import Graph
from fastgcl.models import MODELS
from fastgcl.models.base import Recommender
from fastgcl.models.frozen import Frozen

__all__ = ["Frozen", "load"]

_SPLITS = ("train", "valid", "test")
# Stands for a setting that JSON cannot hold, such as a Sampler.
_OBJECT = "python object"


def save(model: Recommender, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    if model.shard is not None:
        raise ValueError("the model holds only this rank's columns; call join_columns on every rank first")
    folder = Folder(path)
    with folder.writing() as before:
        files = {"data": put_data(folder, model.data), "embeddings": put_embeddings(folder, *model.embeddings())}
        if not isinstance(model, Frozen):
            files["weights"] = folder.put("weights", model.state_dict())
        if before is None or "checkpoint" not in before or overwrite:
            folder.commit({"model": describe(model), "data": describe_data(model.data), "run": model.run}, files)
        elif not files.items() <= before["files"].items():
            raise FileExistsError(
                f"{folder.path} holds a training run of another model, and its checkpoint would be lost; "
                "choose another folder, or pass overwrite=True"
            )


def load(
    path: str | os.PathLike[str], model_class: type[Recommender] | None = None, *, frozen: bool = False, **objects: Any
) -> Recommender:
    """Open a saved model on the CPU. No code is read from the folder.

    A model of your own comes back as a ``Frozen``, which serves but cannot train, unless you give its ``model_class``.
    So does one with a setting that is a Python object, unless you pass that again, as in ``sampler=Mine()``.
    ``frozen=True`` asks for a ``Frozen``, which opens faster because it builds no graph.
    """
    folder = Folder(path)
    kind = None if frozen else _rebuildable(folder.manifest(), model_class, objects)
    manifest, tensors = folder.read("data", "embeddings", *(["weights"] if kind else []))
    try:
        data = _data(manifest["data"], tensors["data"])
        served = Frozen(data, tensors["embeddings"]["users"], tensors["embeddings"]["items"])
    except (ValueError, TypeError, KeyError, FloatingPointError) as error:
        raise folder.damaged(error) from None
    served.saved_as, served.run = manifest["model"], manifest["run"]
    if kind is None:
        return served.eval()
    try:
        model = kind(data, **manifest["model"]["settings"] | objects)
    except MemoryError as error:
        raise MemoryError(f"{error}; to recommend only, load it with frozen=True") from None
    try:
        model.restore(tensors["weights"])
    except RuntimeError as error:
        raise ValueError(f"the weights in {folder.path} do not fit {kind.__name__}: {error}") from None
    model.run = served.run
    # The stored embeddings keep the lists the same on every device and in every release.
    model.eval().keep_embeddings(served)
    return model


def describe(model: Recommender) -> dict[str, Any]:
    """``name`` is the model's key in ``MODELS``, or None for a class of the user's own."""
    if isinstance(model, Frozen):
        return model.saved_as
    name = next((name for name, kind in MODELS.items() if kind is type(model)), None)
    return {"name": name, "class": type(model).__name__, "settings": as_json(model.settings)}


def as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as they read after a save."""

    def plain(value: Any) -> Any:
        return (
            value.tolist() if isinstance(value, np.generic | np.ndarray | Tensor) else {_OBJECT: type(value).__name__}
        )

    return json.loads(json.dumps(settings, default=plain))


def describe_data(data: Dataset) -> dict[str, Any]:
    flags = {"generated": data.generated, "test_from_log": data.test_from_log}
    return {"name": data.name, **flags, "counts": data.counts(), "fingerprint": data.fingerprint()}


def put_embeddings(folder: Folder, users: Tensor, items: Tensor) -> str:
    if not all(bool(torch.stack(side.aminmax()).isfinite().all()) for side in (users, items)):
        raise FloatingPointError("the embeddings hold a NaN or an infinite value, so they are not saved")
    return folder.put("embeddings", {"users": users, "items": items})


def put_data(folder: Folder, data: Dataset) -> str:
    tensors: Tensors = {}
    for kind, ids in (("user", data.user_ids), ("item", data.item_ids)):
        tensors |= {f"{kind}_ids.{name}": torch.from_numpy(array) for name, array in ids.to_arrays().items()}
    for name in (*_SPLITS, "social"):
        if (graph := getattr(data, name)) is not None:
            tensors |= {f"{name}.indptr": graph.indptr, f"{name}.indices": graph.indices}
            if (graph.values != 1).any():
                tensors[f"{name}.values"] = graph.values
    return folder.put("data", tensors)


def _data(facts: dict[str, Any], tensors: Tensors) -> Dataset:
    """``IdMap`` and ``Graph`` check every offset and index before a kernel can read it."""
    users, items = (
        IdMap.from_arrays({name: tensors[f"{kind}_ids.{name}"] for name in ("text", "offsets")}, kind)
        for kind in ("user", "item")
    )

    def graph(name: str, columns: int) -> Graph:
        arrays = tensors[f"{name}.indptr"], tensors[f"{name}.indices"], tensors.get(f"{name}.values")
        return Graph(*arrays, (len(users), columns))

    train, valid, test = (graph(name, len(items)) for name in _SPLITS)
    social = graph("social", len(users)) if "social.indptr" in tensors else None
    flags = {name: facts[name] for name in ("name", "generated", "test_from_log")}
    return Dataset(users, items, train, valid, test, social, **flags)


def _rebuildable(
    manifest: Manifest, model_class: type[Recommender] | None, objects: dict[str, Any]
) -> type[Recommender] | None:
    saved = manifest["model"]
    wanted = {name for name, value in saved["settings"].items() if isinstance(value, dict) and _OBJECT in value}
    if extra := objects.keys() - wanted:
        raise TypeError(f"{', '.join(sorted(extra))} cannot be given: only settings that are Python objects can")
    kind = model_class or MODELS.get(saved["name"])
    missing = [*sorted(wanted - objects.keys()), *([] if kind else ["model_class"])]
    if "weights" not in manifest["files"]:
        if model_class is not None:
            raise ValueError("the folder holds embeddings but no weights; load it with no model_class")
        return None
    if missing and (model_class or objects):
        raise TypeError(f"rebuilding this {saved['class']} needs {' and '.join(missing)} too; pass it to load")
    return None if missing else kind
