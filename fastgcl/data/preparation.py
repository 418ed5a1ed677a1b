"""Steps between reading and splitting: the social graph, first times and the k-core."""

from dataclasses import replace

import numpy as np

from fastgcl.data import pairs
from fastgcl.data.dataset import Dataset
from fastgcl.data.ids import IdMap
from fastgcl.data.notes import Note
from fastgcl.graph import Graph


def social_graph(data: Dataset, name: str, users: np.ndarray, friends: np.ndarray, mutual: bool) -> Dataset:
    """Add relations, given as positions ``[rows]``. People with no interactions stay: they still link others."""
    shape = (data.num_users, data.num_users)
    proper = users != friends
    given = social = Graph.from_pairs(users[proper], friends[proper], shape)
    if mutual:
        social = pairs.union(given, Graph.from_pairs(friends[proper], users[proper], shape))
    linked = social.degrees().numpy() + pairs.column_degrees(social) > 0
    active = (data.train.degrees() + data.valid.degrees() + data.test.degrees()).numpy() > 0
    if not social.nnz:
        raise ValueError(f"{name} holds no relations between two people")
    if not (linked & active).any():
        stranger, user = data.user_ids[int(linked.argmax())], data.user_ids[int(active.argmax())]
        raise ValueError(
            f"nobody in {name} has an interaction: its ids look like {stranger!r} and the users' like {user!r}; "
            "use the same ids in both"
        )
    notes = data.notes.plus(
        Note(name, "self-loops, dropped", int((~proper).sum())),
        Note(name, "repeated relations, merged", int(proper.sum()) - given.nnz),
        Note(name, "reverse relations, added", social.nnz - given.nnz),
        Note(name, "people with no interactions, kept as users", int((linked & ~active).sum())),
    )
    return replace(data, social=social, notes=notes)


def first_times(users: np.ndarray, items: np.ndarray, times: np.ndarray, num_items: int) -> np.ndarray:
    """The earliest time of each distinct pair, ``[nnz]`` in CSR order."""
    keys = users.astype(np.int64) * num_items + items
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    return np.minimum.reduceat(times[order], starts)


def k_core(data: Dataset, k: int) -> tuple[Dataset, np.ndarray]:
    """Drop users and items until each has ``k`` train pairs. Also gives which train entries stay, bool ``[nnz]``."""
    all_rows, all_columns = rows, columns = [side.numpy() for side in data.train.pairs()]
    while True:
        users = np.bincount(rows, minlength=data.num_users) >= k
        items = np.bincount(columns, minlength=data.num_items) >= k
        stay = users[rows] & items[columns]
        if stay.all():
            break
        rows, columns = rows[stay], columns[stay]
    if not len(rows):
        raise ValueError(f"k_core is {k}, but no users and items of {data.name} all have {k} pairs; use a lower one")
    train, valid, test = (_among(graph, users, items) for graph in (data.train, data.valid, data.test))
    social = None if data.social is None else _among(data.social, users, users)
    user_ids, item_ids = (
        IdMap.of_distinct(ids.to_arrow().filter(flags), ids.kind)
        for ids, flags in ((data.user_ids, users), (data.item_ids, items))
    )
    core = replace(data, user_ids=user_ids, item_ids=item_ids, train=train, valid=valid, test=test, social=social)
    nouns = {"users": "users", "items": "items", "social": "relations"}
    dropped = (
        Note(f"{k}-core", f"{nouns.get(what, f'{what} pairs')}, dropped", count - core.counts()[what])
        for what, count in data.counts().items()
    )
    return replace(core, notes=data.notes.plus(*dropped)), users[all_rows] & items[all_columns]


def _among(graph: Graph, kept_rows: np.ndarray, kept_columns: np.ndarray) -> Graph:
    rows, columns = (side.numpy() for side in graph.pairs())
    stay = kept_rows[rows] & kept_columns[columns]
    new_row, new_column = (np.cumsum(flags, dtype=np.int32) - 1 for flags in (kept_rows, kept_columns))
    shape = int(kept_rows.sum()), int(kept_columns.sum())
    return Graph.from_pairs(new_row[rows[stay]], new_column[columns[stay]], shape)
