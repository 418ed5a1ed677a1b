"""What the trainer, saving and serving ask of every model."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from fastgcl import checks
from fastgcl.data import Batch, Dataset
from fastgcl.models import footprint
from fastgcl.ops import arguments
from fastgcl.ops.shard import ColumnShard
from fastgcl.serving.server import Derived, Server


@dataclass
class _Kept:
    """The final embeddings of one ``state`` of a model, and what serving has made from them."""

    state: Any
    sides: tuple[Tensor, Tensor]
    derived: dict[Any, Any] = field(default_factory=dict)


class Recommender(nn.Module, Server):
    """A model scores a user and an item by the inner product of their embeddings.

    A subclass defines ``loss`` and ``embed``, and builds its graphs in ``prepare``.
    """

    # Arguments of a parent class that this one fixes, and so does not take.
    fixed: ClassVar[tuple[str, ...]] = ()
    # The paper's values for the Trainer's arguments, where they differ from the Trainer's own.
    training_defaults: dict[str, Any] = {}  # noqa: RUF012
    # What `fastgcl train --help` says of the arguments that this model adds.
    help: ClassVar[dict[str, str]] = {}
    # False if a GPU must never replay this model's step as a CUDA graph.
    capturable: ClassVar[bool] = True
    # The parameters that ``shard_columns`` splits.
    sharded: ClassVar[tuple[str, ...]] = ("table",)

    settings: dict[str, Any]  # every constructor argument but the data
    run: dict[str, Any] | None = None  # the Trainer's settings and its result, once it has trained this model
    shard: ColumnShard | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        given = dict(zip(names, args, strict=False)) | kwargs
        given.pop("data", None)
        if refused := given.keys() & cls.fixed:
            raise TypeError(f"{cls.__name__} does not take {', '.join(sorted(refused))}")
        object.__setattr__(model, "settings", cls.defaults() | given)
        return model

    def __init__(self, data: Dataset, seed: int = 0) -> None:
        super().__init__()
        if not isinstance(data, Dataset):
            raise TypeError(f"data is a {type(data).__name__}, but it must be a Dataset; use Dataset.load")
        footprint.check_before_building(data, self.settings)
        self.data, self.seed = data, checks.seed(seed)
        # Counts changes to the graphs, so that what was derived from them can be dropped.
        self.revision = 0
        self._kept: _Kept | None = None

    @classmethod
    def arguments(cls) -> dict[str, inspect.Parameter]:
        """The constructor's optional arguments, with those that it passes on to its parents."""
        found: dict[str, inspect.Parameter] = {}
        for owner in cls.__mro__[: cls.__mro__.index(Recommender) + 1]:
            if "__init__" in vars(owner):
                parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
                found |= {p.name: p for p in parameters if p.default is not p.empty and p.name not in found}
                if all(p.kind is not p.VAR_KEYWORD for p in parameters):
                    break
        return {name: parameter for name, parameter in found.items() if name not in cls.fixed}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in cls.arguments().items()}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def loss(self, batch: Batch) -> Tensor:
        """The scalar to minimise."""
        raise NotImplementedError

    def embed(self) -> Tensor:
        """The final embeddings ``[users + items, D]``, with noise and dropout off."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Build the graphs from ``self.data`` on ``self.device``. It runs again when either changes."""

    def after_epoch(self, epoch: int) -> None:
        """Runs when epoch 1, 2, ... is trained, before it is evaluated or saved."""

    def shard_columns(self) -> None:
        """Keep only this rank's columns of the embedding table."""
        raise ValueError(
            f"{type(self).__name__} mixes the embedding columns, so it cannot be sharded; train it on one device"
        )

    def join_columns(self) -> None:
        """Undo ``shard_columns``. Every rank must call it."""
        if self.shard is not None:
            for name in self.sharded:
                setattr(self, name, nn.Parameter(self.shard.whole(getattr(self, name).detach())))
            self.shard = None

    def bind(self, data: Dataset) -> None:
        """Use another split of the same users and items."""
        if data.train.shape != self.data.train.shape:
            raise ValueError(f"the data is {data.train.shape} users × items, but the model is {self.data.train.shape}")
        self.data = data
        self.revision += 1
        self.prepare()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load a ``state_dict``, and rebuild the graphs, which may depend on it."""
        self.load_state_dict(state)
        self.bind(self.data)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a folder that ``fastgcl.load`` opens. Replacing a resumable training run takes ``overwrite``."""
        from fastgcl.models.saving import save

        save(self, path, overwrite)

    def embeddings(self) -> tuple[Tensor, Tensor]:
        """The users' and the items' final embeddings, kept until the model changes."""
        return self._current().sides

    def keep_embeddings(self, source: "Recommender") -> None:
        """Serve the embeddings of ``source``, a model of the same data, until this one changes."""
        if source.data is not self.data:
            raise ValueError("the embeddings come from a model of other data")
        self._kept = _Kept(self._state(), source.embeddings())

    def derived(self, build: Callable[[Tensor, Tensor, Dataset], Derived]) -> Derived:
        kept = self._current()
        if build not in kept.derived:
            kept.derived[build] = build(*kept.sides, self.data)
        return kept.derived[build]

    def _state(self) -> Any:
        return self.revision, [(p.data_ptr(), p._version) for p in self.parameters()]

    def _current(self) -> _Kept:
        if self._kept is None or self._kept.state != self._state():
            self._kept = None  # frees the old embeddings before the new ones are made
            self._kept = _Kept(self._state(), self._sides())
        return self._kept

    @torch.no_grad()
    def _sides(self) -> tuple[Tensor, Tensor]:
        training = self.training
        try:
            table = self.eval().embed().detach().contiguous()
        finally:
            self.train(training)
        arguments.tensor("the result of embed()", table, (self.data.num_users + self.data.num_items, "D"))
        return table[: self.data.num_users], table[self.data.num_users :]

    def train(self, mode: bool = True) -> Self:
        # A replayed CUDA graph changes the weights without touching their version counters.
        if mode:
            self._kept = None
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        before = self.device
        super()._apply(*args, **kwargs)
        if self.device != before:
            self.bind(self.data)
        return self
