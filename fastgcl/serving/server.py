"""What every model can do once it has embeddings."""

import os
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, TypeVar

import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from fastgcl import checks, ops
from fastgcl.backends import kernels
from fastgcl.data import Dataset, IdMap
from fastgcl.graph import Graph
from fastgcl.serving import embeddings, tables

Ids = str | int | Iterable[str | int]
Ranked = tuple[Tensor, Tensor]  # scores and item positions [n, k]; position -1 pads a short list
Derived = TypeVar("Derived")

# Stands for the id of a user who was folded in.
NEW_USER = "new user"

_PLACES_AT_ONCE = 1 << 20


class Server:
    """Lists come best first, as item ids, or as ``(id, score)`` pairs with ``scores=True``.

    A list is shorter than ``k`` when fewer items remain. An unknown id raises a ``KeyError`` that names it.
    """

    data: Dataset

    def embeddings(self) -> tuple[Tensor, Tensor]:
        """The users' ``[users, D]`` and the items' ``[items, D]``, contiguous and of one dtype and device."""
        raise NotImplementedError

    def derived(self, build: Callable[[Tensor, Tensor, Dataset], Derived]) -> Derived:
        """``build(users, items, data)``, kept as long as the embeddings are."""
        raise NotImplementedError

    def recommend(self, users: Ids, k: int = 10, *, scores: bool = False, exclude_seen: bool = True) -> list[Any]:
        """A list for each of ``users``, or the one list if ``users`` is a single id."""
        rows = torch.from_numpy(self.data.user_ids.index(users))
        return _one_or_all(users, self._lists(self._for_users(rows, k, exclude_seen), scores))

    def similar_items(self, items: Ids, k: int = 10, *, scores: bool = False) -> list[Any]:
        """The other items nearest to each of ``items`` by cosine, or the one list for a single id."""
        rows = torch.from_numpy(self.data.item_ids.index(items))
        return _one_or_all(items, self._lists(self._near_items(rows, k), scores))

    def fold_in(self, items: Ids, k: int = 10, *, scores: bool = False, exclude_seen: bool = True) -> list[Any]:
        """One list for a new user who has ``items``, with no retraining: the user is their mean."""
        return self._lists(self._for_new_user(items, k, exclude_seen), scores)[0]

    def recommendations(
        self, users: Ids | None = None, k: int = 10, *, exclude_seen: bool = True
    ) -> pa.RecordBatchReader:
        """Rows of user, rank, item and score, for ``users`` or for all. They are made as they are read."""
        return self._rows("user", self.data.user_ids, users, k, lambda rows: self._for_users(rows, k, exclude_seen))

    def similarities(self, items: Ids | None = None, k: int = 10) -> pa.RecordBatchReader:
        """Rows of similar_to, rank, item and score, likewise."""
        return self._rows("similar_to", self.data.item_ids, items, k, lambda rows: self._near_items(rows, k))

    def fold_in_rows(self, items: Ids, k: int = 10, *, exclude_seen: bool = True) -> pa.RecordBatchReader:
        """``fold_in`` as rows like those of ``recommendations``."""
        ranked = self._for_new_user(items, k, exclude_seen)
        return self._rows("user", IdMap([NEW_USER]), None, k, lambda _: ranked)

    def export_recommendations(self, path: str | os.PathLike[str], k: int = 10) -> None:
        """Write every user's list to a .csv, .tsv or .parquet file."""
        tables.write(path, self.recommendations(k=k))

    def export_embeddings(self, path: str | os.PathLike[str]) -> None:
        """Write rows of kind, id and the embedding's values to a .csv, .tsv or .parquet file."""
        embeddings.write(path, self.data, *self.embeddings())

    def _depth(self, k: int) -> int:
        return min(checks.whole("k", k, 1, 2**63), self.data.num_items)

    def _for_users(self, rows: Tensor, k: int, exclude_seen: bool) -> Ranked:
        users, items = self.embeddings()
        rows = rows.to(users.device)
        seen = (self.data.seen.to(users.device), rows) if exclude_seen else (None, None)
        # Everything here was checked when it was made, and for one user the op's checks are much of the time.
        return kernels("topk", users).topk(users.index_select(0, rows), items, self._depth(k), *seen)

    def _for_new_user(self, items: Ids, k: int, exclude_seen: bool) -> Ranked:
        own = torch.from_numpy(self.data.item_ids.index(items)).unique()
        if not len(own):
            raise ValueError("the list of items is empty, but a new user needs at least one")
        table = self.embeddings()[1]
        # On Ciao, neither weights by degree nor a fitted map from items to users beat the plain mean by much.
        user = table[own.to(table.device)].mean(0)
        seen = Graph.from_pairs(torch.zeros_like(own), own, (1, len(table))).to(table.device) if exclude_seen else None
        return ops.topk(user[None], table, self._depth(k), seen)

    def _near_items(self, rows: Tensor, k: int) -> Ranked:
        unit = self.derived(_unit_items)
        themselves = Graph.from_pairs(torch.arange(len(rows)), rows, (len(rows), len(unit))).to(unit.device)
        return ops.topk(unit[rows.to(unit.device)], unit, self._depth(k), themselves)

    def _lists(self, ranked: Ranked, scores: bool) -> list[list[Any]]:
        lists = [self.data.item_ids.take([at for at in row if at >= 0]) for row in ranked[1].tolist()]
        if scores:
            return [list(zip(ids, row, strict=False)) for ids, row in zip(lists, ranked[0].tolist(), strict=True)]
        return lists

    def _rows(
        self, owner: str, ids: IdMap, chosen: Ids | None, k: int, rank: Callable[[Tensor], Ranked]
    ) -> pa.RecordBatchReader:
        rows = torch.arange(len(ids)) if chosen is None else torch.from_numpy(ids.index(chosen))
        parts = rows.split(max(1, _PLACES_AT_ONCE // self._depth(k)))
        text = pa.large_string()
        schema = pa.schema({owner: text, "rank": pa.int64(), "item": text, "score": pa.float32()})

        def batches() -> Iterator[pa.RecordBatch]:
            for part in parts:
                scores, best = (x.cpu() for x in rank(part))
                row, place = (best >= 0).nonzero(as_tuple=True)
                owners = ids.to_arrow().take(part[row].numpy())
                items = self.data.item_ids.to_arrow().take(best[row, place].numpy())
                yield pa.record_batch([owners, (place + 1).numpy(), items, scores[row, place].float().numpy()], schema)

        return pa.RecordBatchReader.from_batches(schema, batches())


def _one_or_all(given: Ids, lists: list[list[Any]]) -> list[Any]:
    return lists[0] if isinstance(given, str | Integral) else lists


def _unit_items(users: Tensor, items: Tensor, data: Dataset) -> Tensor:
    return F.normalize(items)
