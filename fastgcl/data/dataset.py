"""Interactions, split three ways, with the user's own ids."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastgcl import checks
from fastgcl.data import limits, pairs, splits, synthetic
from fastgcl.data.ids import IdMap
from fastgcl.data.notes import Note, Notes
from fastgcl.graph import Graph

Pairs = Iterable[tuple[str | int, str | int]]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """``train``, ``valid`` and ``test`` are disjoint 0/1 graphs ``[users, items]`` on the CPU, empty when absent.

    Row u of ``social``, ``[users, users]``, lists the people whom u listens to.
    """

    user_ids: IdMap
    item_ids: IdMap
    train: Graph
    valid: Graph
    test: Graph
    social: Graph | None = None
    name: str = "data"
    generated: bool = False
    notes: Notes = field(default_factory=Notes)
    published: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # lower-case model name -> settings
    test_from_log: bool = False  # test was split off train here, not given

    def __post_init__(self) -> None:
        shape = (self.num_users, self.num_items)
        expected = {"train": shape, "valid": shape, "test": shape}
        if self.social is not None:
            expected["social"] = (self.num_users, self.num_users)
        for name, wanted in expected.items():
            graph = getattr(self, name)
            if not isinstance(graph, Graph):
                raise TypeError(f"{name} is a {type(graph).__name__}, but it must be a Graph; see Graph.from_sparse")
            if graph.shape != wanted:
                raise ValueError(f"{name} has shape {graph.shape}, but the ids call for {wanted}")
            object.__setattr__(self, name, graph.to("cpu"))
        limits.check_counts(sum(shape), self.train.nnz)

    @classmethod
    def load(cls, source: Any, **options: Any) -> Dataset:
        """Read a folder, a file, a named data set, a pandas DataFrame or a SciPy matrix.

        The keywords are the fields of ``fastgcl.data.options.Options``. Nothing is split unless ``split`` is given.
        """
        from fastgcl.data.loading import load
        from fastgcl.data.options import Options

        return load(source, Options.of(options))

    @classmethod
    def from_pairs(
        cls, train: Pairs, valid: Pairs | None = None, test: Pairs | None = None, social: Pairs | None = None
    ) -> Dataset:
        """From ``(user, item)`` tuples, and ``(user, friend)`` tuples, under the same rules as files."""
        from fastgcl.data.assembly import assemble
        from fastgcl.data.log import Log

        given = {"train": train, "valid": valid, "test": test, "trust": social}
        return assemble("pairs", {role: Log.of_pairs(role, rows) for role, rows in given.items() if rows is not None})

    @classmethod
    def generate(
        cls, users: int = 2000, items: int = 1500, pairs: int | None = None, seed: int = 0, social: bool = False
    ) -> Dataset:
        """Heavy-tailed communities: exactly ``pairs`` train pairs (30 a user), and a quarter as many for test.

        The ids are u0, u1, ... and i0, i1, ... With ``social``, most of a user's friends share their taste.
        """
        users, items = checks.whole("users", users, 1), checks.whole("items", items, 2)
        if pairs is None:
            pairs = users * min(30, max(1, items // 5))
        pairs = checks.whole("pairs", pairs, 1, min(users * (items - 1), limits.MAX_PAIRS))
        limits.check_counts(users + items, pairs)
        limits.check_memory(f"generating {pairs:,} pairs", 40 * pairs + 100 * (users + items))
        train, test, friends = synthetic.generate(users, items, pairs, checks.seed(seed), social)
        ids = synthetic.numbered("user", users), synthetic.numbered("item", items)
        return cls(*ids, train, Graph.from_pairs([], [], train.shape), test, friends, "generated", generated=True)

    @property
    def num_users(self) -> int:
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        return len(self.item_ids)

    def counts(self) -> dict[str, int]:
        sizes = {name: getattr(self, name).nnz for name in ("train", "valid", "test")}
        social = 0 if self.social is None else self.social.nnz
        return {"users": self.num_users, "items": self.num_items, **sizes, "social": social}

    @cached_property
    def seen(self) -> Graph:
        """What ``recommend`` leaves out: train and valid, and test too if it was split off the same log."""
        return pairs.union(self.train, self.valid, *([self.test] if self.test_from_log else []))

    def fingerprint(self) -> str:
        """A SHA-256 of the ids and the pairs. It does not depend on the name, the file format or the row order."""
        arrays = [array for ids in (self.user_ids, self.item_ids) for array in ids.to_arrays().values()]
        for graph in (self.train, self.valid, self.test, self.social):
            if graph is not None:
                arrays += [graph.indptr.numpy(), graph.indices.numpy()]
        digest = hashlib.sha256(repr([len(array) for array in arrays]).encode())
        for array in arrays:
            digest.update(array.data)
        return digest.hexdigest()

    def hold_out(self, valid: float = 0.1, test: float = 0.0, seed: int = 0) -> Dataset:
        """Move seeded shares of train to valid and test.

        Every user keeps a train item, so less moves, or nothing, when most users have only one.
        """
        splits.check_shares(valid, test)
        return self.split_by(splits.at_random(self.train, valid, test, checks.seed(seed)), "at random")

    def split_by(self, labels: np.ndarray, how: str) -> Dataset:
        """Move train's entries, in CSR order, as ``labels`` ``[nnz]`` says: 0 stays, 1 to valid, 2 to test."""
        train, valid, test = (
            pairs.select(self.train, labels == to) for to in (splits.TRAIN, splits.VALID, splits.TEST)
        )
        if test.nnz and self.test.nnz and not self.test_from_log:
            raise ValueError(f"{self.name} comes with a test set, so no other can be split off; use a test share of 0")
        return replace(
            self,
            train=train,
            valid=pairs.union(self.valid, valid),
            test=pairs.union(self.test, test),
            test_from_log=self.test_from_log or test.nnz > 0,
            notes=self.notes.plus(
                Note("train", f"pairs moved to valid, {how}", valid.nnz),
                Note("train", f"pairs moved to test, {how}", test.nnz),
            ),
        )

    def train_on_all(self) -> Dataset:
        """Valid merged into train. Test stays."""
        if not self.valid.nnz:
            return self
        notes = self.notes.plus(Note("valid", "pairs merged into train", self.valid.nnz))
        return replace(
            self, train=pairs.union(self.train, self.valid), valid=pairs.empty(self.train.shape), notes=notes
        )

    def with_social(self, social: Graph | None) -> Dataset:
        """The same interactions with another social graph ``[users, users]``, or with none."""
        return replace(self, social=social)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {', '.join(f'{name}={count:,}' for name, count in self.counts().items())})"
