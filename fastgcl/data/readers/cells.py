"""From a table's cells to a log: which rows are interactions, and what their ratings and times are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgcl.data.log import Column, Log
from fastgcl.data.notes import Note, Notes
from fastgcl.data.options import Options
from fastgcl.data.readers.columns import ROLES, Layout, Schema

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-")
_TRUTH = {"^(true|yes|t)$": "1", "^(false|no|f)$": "0"}


@dataclass(frozen=True)
class Cells:
    """The wanted columns of one table, by role, and the number that each row has in its file."""

    name: str
    layout: Layout
    columns: Mapping[str, Column]
    rows: np.ndarray

    def first_with(self, role: str, flags: np.ndarray, among: np.ndarray) -> str | None:
        """Word the first of the rows ``among`` whose value is flagged, if there is one."""
        column = self.columns[role]
        found = np.flatnonzero(column.where(flags) & among)
        if not len(found):
            return None
        title = self.layout.title(self.layout.roles[role])
        return f"row {self.rows[found[0]]} of {self.name} holds {column.at(found[0])[:60]!r} under {title!r}"


class _Sieve:
    """Skips rows, each under the first cause that it meets."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.keep, self.notes = cells, np.ones(len(cells.rows), dtype=bool), Notes()

    def note(self, cause: str, flags: np.ndarray) -> None:
        rows = np.sort(self.cells.rows[flags & self.keep])
        self.notes = self.notes.plus(Note(self.cells.name, cause, len(rows), rows))

    def skip(self, cause: str, flags: np.ndarray) -> None:
        if flags.any():
            self.note(f"{cause}, skipped", flags)
            self.keep &= ~flags


def to_log(cells: Cells, format: str, options: Options, schema: Schema) -> Log:
    layout, users, items = cells.layout, cells.columns["user"], cells.columns["item"]
    sieve = _Sieve(cells)
    no_user, no_item = users.equals(""), items.equals("")
    sieve.skip("rows with no ids", no_user & no_item)
    sieve.skip("rows with a missing user id", no_user)
    sieve.skip(f"rows with a missing {schema.word('item')} id", no_item)
    if layout.header is not None:
        titles = [layout.header[layout.roles[role]] for role in ("user", "item")]
        # Joined exports repeat the header, with its byte-order mark before whichever column is first.
        user, item = (
            [side.equals(mark + title) for mark in ("", "\ufeff")]
            for side, title in zip((users, items), titles, strict=True)
        )
        sieve.skip("repeats of the header", (user[0] | user[1]) & (item[0] | item[1]))
    if "rating" in cells.columns:
        _sift_ratings(sieve, options, schema)
    times = None
    if "time" in cells.columns:
        times = _times(sieve, options)[cells.columns["time"].codes[sieve.keep]]
    if sieve.notes:
        users, items = users[sieve.keep], items[sieve.keep]
    return Log(
        cells.name,
        users,
        items,
        times,
        format=format,
        header=layout.header is not None,
        columns={schema.word(role): layout.title(layout.roles[role]) for role in ROLES if role in layout.roles},
        ignored=tuple(layout.title(column) for column in range(layout.width) if column not in layout.roles.values()),
        rows=len(cells.rows),
        notes=sieve.notes,
    )


def trimmed(cells: Cells) -> tuple[Cells, Note]:
    """Ids without the blanks around them, which in a text file belong to the separator."""
    columns, padded = dict(cells.columns), np.zeros(len(cells.rows), dtype=bool)
    for role in ("user", "item"):
        values = pc.utf8_trim_whitespace(columns[role].values)
        changed = pc.not_equal(values, columns[role].values)
        if changed.true_count:
            padded |= columns[role].where(changed)
            # After a blank, the parser takes quotes for text.
            values = pc.if_else(changed, pc.replace_substring_regex(values, '^"([^"]*)"$', r"\1"), values)
        columns[role] = replace(columns[role], values=values)
    note = Note(cells.name, "rows with blanks around an id, trimmed", int(padded.sum()), cells.rows[padded])
    return replace(cells, columns=columns), note


def _sift_ratings(sieve: _Sieve, options: Options, schema: Schema) -> None:
    cells, column, word = sieve.cells, sieve.cells.columns["rating"], schema.word("rating")
    text = _lowered(column.values)
    missing = _flags(pc.is_in(text, pa.array(_MISSING, text.type)))
    if options.min_rating is not None:
        grouped = _flags(pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2},\d{3}$"))
        if place := cells.first_with("rating", grouped, sieve.keep):
            raise ValueError(f"{place}, whose comma could mark decimals or thousands; write it with a point or none")
    for pattern, number in _TRUTH.items():
        text = pc.replace_substring_regex(text, pattern, number)
    ratings = _numbers(pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-"))
    if place := cells.first_with("rating", np.isnan(ratings) & ~missing, sieve.keep):
        way_out = "" if schema.social else "; give --rating-col another column, or 'none'"
        raise ValueError(f"{place}, but a {word} must be a number{way_out}")
    if options.min_rating is None:
        sieve.skip(f"rows with a {word} of 0 or less", column.where(ratings <= 0))
        sieve.note(f"rows with no {word}, kept", column.where(missing))
    else:
        sieve.skip(f"rows with a {word} below {options.min_rating:g}", column.where(ratings < options.min_rating))
        sieve.skip(f"rows with no {word}", column.where(missing))


def _times(sieve: _Sieve, options: Options) -> np.ndarray:
    """A number for each distinct time, in time order."""
    cells, column = sieve.cells, sieve.cells.columns["time"]
    text = _lowered(column.values)
    sieve.skip("rows with no time", column.where(pc.is_in(text, pa.array(_MISSING, text.type))))
    used = column[sieve.keep].used()
    times = _numbers(text)
    unread = np.isnan(times)
    if options.time_format is not None or unread[used].all():
        import pandas as pd

        values = pc.utf8_trim_whitespace(column.values).to_pandas()
        dates = pd.to_datetime(values, format=options.time_format or "ISO8601", utc=True, errors="coerce")
        times, unread = dates.dt.tz_localize(None).to_numpy().view(np.int64), dates.isna().to_numpy()
    elif _flags(whole := pc.match_substring_regex(text, r"^(\d{1,18}|[1-8]\d{18})$"))[used].all():
        times = pc.if_else(whole, text, "0").cast(pa.int64()).to_numpy()  # nanoseconds do not fit a float
    if place := cells.first_with("time", unread, sieve.keep):
        rule = f"match {options.time_format!r}" if options.time_format else "all be numbers or all be ISO 8601 dates"
        raise ValueError(f"{place}, but times must {rule}; give their pattern, such as --time-format '%d/%m/%Y %H:%M'")
    return times


def _lowered(values: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(values))


def _numbers(text: pa.Array) -> np.ndarray:
    """float64 ``[values]``, NaN where the text is no number."""
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, "nan").cast(pa.float64()).to_numpy()


def _flags(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
