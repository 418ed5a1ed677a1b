"""Text files with no header can be read in more than one way. These rules settle it, or stop and ask."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from fastgcl.data.log import Column, Log
from fastgcl.data.options import Options
from fastgcl.data.readers.cells import Cells
from fastgcl.data.readers.columns import ROLES, Schema, is_number
from fastgcl.data.readers.lines import Lines

Sample = Sequence[Sequence[str]]


def lists_or_pairs(lines: Lines, sample: Sample, options: Options, schema: Schema, like: Log | None) -> str:
    """Lists give each user one line, of any length. Pairs repeat users, on lines of one length."""
    if any(getattr(options, f"{role}_col") is not None for role in ROLES) or lines.widths.max(initial=0) < 2:
        return "pairs"
    owners = lines.column(0)
    repeats = len(owners.values) < len(owners.codes)
    if lines.widths.max() == 2:
        return "pairs" if repeats or lines.widths.min() == 2 else "lists"
    full = lines.widths[lines.widths > 1]
    even = full.min() == full.max()
    rated = all(is_number(row[2]) for row in sample if len(row) > 2)
    if like is not None and like.format != "lists" and rated and full.max() == len(like.columns) + len(like.ignored):
        return "pairs"
    if schema.social and rated and full.max() == 3:
        return "pairs"
    if not repeats and (not (even and rated) or lines.widths.min() == 1):
        return "lists"
    if repeats and even and (rated or all(re.search(r"\d[-/:.]\d", row[2]) for row in sample if len(row) > 2)):
        return "pairs"
    if like is not None and like.format == "lists":
        return "lists"
    odd = "" if even else f" (row {lines.rows[lines.widths > 1][(full != full[0]).argmax()]} differs in length)"
    way_out = schema.way_out() if schema.social else "give --format lists or --format pairs"
    raise ValueError(
        f"{lines.name} could be lists (user item item ...) or pairs (user item rating ...){odd}; {way_out}"
    )


def table_or_words(name: str, sample: Sample, separator: str) -> str | None:
    """A .txt file's separator, or None where its tabs are blanks like any other, as in lists."""
    spaced = sum(any(" " in cell.strip() for cell in row[:2]) for row in sample)
    if 2 * spaced > len(sample):
        raise ValueError(
            f"the cells of {name} could be parted by {separator!r} or by blanks; give --format csv, tsv, pairs or lists"
        )
    gaps = any("" in row[:-1] for row in sample)
    return None if separator == "\t" and not spaced and not gaps else separator


def check_titles(name: str, titles: Mapping[int, Sequence[str]], header_row: int, sample: Sample) -> None:
    """Rows above the header are skipped, so none may be data: a row whose first two cells come again below."""
    below = {cell.strip() for row in sample for cell in row} - {""}
    for row, cells in titles.items():
        if len(cells) > 1 and below.issuperset(cell.strip() for cell in cells[:2]):
            raise ValueError(
                f"row {header_row} of {name} looks like a header, but row {row} above it looks like data; "
                "move the header to the top, or give --no-header if it is data too"
            )


def check_not_lists(name: str, sample: Sample, separator: str) -> None:
    widths = {sum(map(bool, row)) for row in sample}
    if len(widths - {1}) > 1 and len({row[0] for row in sample}) == len(sample):
        raise ValueError(
            f"{name} has one row a user, of several lengths, so it could be lists or a table; "
            f"give --format lists --separator {separator!r}, or --format csv"
        )


def check_separator(name: str, sample: Sample, separator: str | None, separators: Sequence[str]) -> None:
    """Another separator inside the ids of every row would part the rows as well."""
    for other in separators:
        if separator not in (other, "\t") and other != "|" and all(other in "".join(row[:2]) for row in sample):
            raise ValueError(f"the cells of {name} could be parted by {separator!r} or by {other!r}; give --separator")


def check_first_row(cells: Cells, schema: Schema, table: bool) -> None:
    """Stop if the first row may be a header or a title: its ids never come again, and it is unlike the others."""
    sides = cells.columns["user"], cells.columns["item"]
    complete = np.flatnonzero(~(sides[0].equals("") | sides[1].equals("")))
    if len(complete) < 2:
        return
    first = complete[cells.rows[complete].argmin()]
    if any((side.codes == side.codes[first]).sum() > 1 for side in sides):
        return
    ids = [side.at(first) for side in sides]
    unlike = [_unlike_the_rest(side, first) for side in sides]
    wordy = all(_kind(one) == (True, False) for one in ids)
    # Tables mostly have a header and plain lines mostly do not, so lines need more evidence.
    doubtful = (
        all(unlike)
        or (any(unlike) and all(_kind(one)[0] for one in ids) and (table or len(complete) >= 20))
        or any(map(schema.knows, ids))
        or (wordy and len(complete) >= (4 if table else 20) and _strangers(sides) <= 1 + len(complete) // 50)
    )
    if doubtful:
        way_out = schema.way_out("user", "item") + ("" if schema.social else ", or --no-header if it is data")
        raise ValueError(
            f"row {cells.rows[first]} of {cells.name} holds {ids[0][:60]!r} and {ids[1][:60]!r}, "
            f"which look like a header or a title, but not like the usual column names; {way_out}"
        )


def _kind(text: str) -> tuple[bool, bool]:
    return any(map(str.isalpha, text)), any(map(str.isdigit, text))


def _unlike_the_rest(column: Column, row: int) -> bool:
    others = {_kind(text) for text in column.values[:1000].to_pylist() if text not in ("", column.at(row))}
    return _kind(column.at(row))[0] and _kind(column.at(row)) not in others


def _strangers(sides: Sequence[Column]) -> int:
    """The number of rows neither of whose ids is in another row."""
    user, item = ((np.bincount(side.codes) == 1)[side.codes] for side in sides)
    return int((user & item).sum())
