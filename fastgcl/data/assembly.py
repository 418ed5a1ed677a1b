"""From the logs of train, valid, test and trust to one data set: shared ids, no repeats, no leaks."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from fastgcl.data import limits, pairs, splits
from fastgcl.data.dataset import Dataset
from fastgcl.data.log import Log, number
from fastgcl.data.notes import Note, Notes
from fastgcl.data.options import Options
from fastgcl.data.preparation import first_times, k_core, social_graph

_DEFAULTS = Options()


def assemble(name: str, logs: Mapping[str, Log], options: Options = _DEFAULTS) -> Dataset:
    """``logs`` maps "train", and any of "valid", "test" and "trust", to what was read."""
    own = {role: log for role, log in logs.items() if role != "trust"}
    trust = logs.get("trust")
    if not len(own["train"]):
        causes = "".join(f"\n  {note}" for note in own["train"].notes)
        raise ValueError(f"{own['train'].name} holds no interactions{causes}")
    if options.split and len(own) > 1:
        raise ValueError(f"{name} is already split into {', '.join(own)}; leave out --split, or give one file")

    people = [log.users for log in own.values()] + ([] if trust is None else [trust.users, trust.items])
    with ThreadPoolExecutor(1) as pool:
        numbering = pool.submit(number, "user", people, [log.idle_users for log in logs.values()])
        item_ids, items = number("item", [log.items for log in own.values()], [log.idle_items for log in own.values()])
        user_ids, users = numbering.result()
    shape = len(user_ids), len(item_ids)
    limits.check_counts(sum(shape), sum(map(len, own.values())))

    notes = Notes(note for log in logs.values() for note in log.notes)
    graphs = dict.fromkeys(("train", "valid", "test"), pairs.empty(shape))
    for (role, log), rows, columns in zip(own.items(), users, items, strict=False):
        graphs[role] = pairs.of(rows, columns, shape)
        notes = notes.plus(Note(log.name, "repeated pairs, merged", len(log) - graphs[role].nnz))
    for role, earlier in (("valid", "train"), ("test", "train"), ("test", "valid")):
        if given := graphs[role].nnz:
            graphs[role] = pairs.without(graphs[role], graphs[earlier])
            if not graphs[role].nnz:
                raise ValueError(
                    f"every {role} pair is also in {earlier}, which leaves nothing to evaluate: {role} equals "
                    f"{earlier}, or is a part of it; give held-out pairs, or give none and let fastgcl split train"
                )
            notes = notes.plus(Note(own[role].name, f"pairs also in {earlier}, dropped", given - graphs[role].nnz))

    data = Dataset(user_ids, item_ids, graphs["train"], graphs["valid"], graphs["test"], name=name, notes=notes)
    if trust is not None:
        data = social_graph(data, trust.name, users[-2], users[-1], options.mutual)
    elif options.mutual:
        raise ValueError(f"--mutual is given, but {name} has no trust file; add --trust FILE")
    times = own["train"].times
    if times is not None:
        times = first_times(users[0], items[0], times, shape[1])
    del users, items
    if options.k_core > 1:
        data, kept = k_core(data, options.k_core)
        times = None if times is None else times[kept]
    data = _split(data, times, options)
    return replace(data, notes=data.notes.plus(*_cold(data)))


def _split(data: Dataset, times: np.ndarray | None, options: Options) -> Dataset:
    valid, test, seed = options.valid_share, options.test_share, options.seed
    if options.split is None:
        return data
    if options.split == "random":
        return data.hold_out(valid, test, seed)
    if times is None:
        raise ValueError(f"--split {options.split} needs times, but {data.name} has none; use --split random")
    if options.split == "time":
        return data.split_by(splits.by_time(times, valid, test, seed), "the latest of the log")
    return data.split_by(splits.last_out(data.train, times, valid > 0, test > 0, seed), "the latest of each user")


def _cold(data: Dataset) -> list[Note]:
    """Ids that training never sees stay, and so do their held-out pairs, as in the published protocols."""
    users, items = data.train.degrees().numpy() == 0, pairs.column_degrees(data.train) == 0
    notes = [
        Note("train", "users with no train pair, kept", int(users.sum())),
        Note("train", "items with no train pair, kept", int(items.sum())),
    ]
    for role, graph in (("valid", data.valid), ("test", data.test)):
        if graph.nnz:
            rows, columns = (side.numpy() for side in graph.pairs())
            unseen = int((users[rows] | items[columns]).sum())
            notes.append(Note(role, "pairs of a user or item unseen in train, kept", unseen))
    return notes
