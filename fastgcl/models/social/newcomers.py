"""Relations and histories in the user's own ids, as the scorer takes them."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from fastgcl.data import Dataset, pairs
from fastgcl.data.ids import as_text
from fastgcl.graph import Graph
from fastgcl.models.social.relations import histories

Id = str | int


def read(
    data: Dataset, relations: Iterable[tuple[Id, Id]], given: Mapping[Id, Iterable[Id]], length: int
) -> tuple[Graph, Tensor, Tensor]:
    """A history for each person named, and the two ends of each relation as rows of it.

    A given history replaces the person's train items. An unknown item, or an unknown person with none, is an error.
    """
    items = {as_text(person): data.item_ids.index(history) for person, history in given.items()}
    ends = [as_text(person) for user, friend in relations for person in (user, friend)]
    known = [person for person in dict.fromkeys(ends) if person not in items]
    indptr, indices = data.train.indptr.numpy(), data.train.indices.numpy()
    for person, user in zip(known, data.user_ids.find(known), strict=True):
        if user < 0:
            raise KeyError(f"unknown user {person!r}; give their items, as in histories={{{person!r}: [...]}}")
        items[person] = indices[indptr[user] : indptr[user + 1]]
    rows = np.repeat(np.arange(len(items)), [len(history) for history in items.values()])
    interactions = Graph.from_pairs(rows, np.concatenate([indices[:0], *items.values()]), (len(items), data.num_items))
    row_of = {person: row for row, person in enumerate(items)}
    at = torch.tensor([row_of[person] for person in ends], dtype=torch.int64)
    return histories(interactions, pairs.column_degrees(data.train), length), at[0::2], at[1::2]
