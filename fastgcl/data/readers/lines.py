"""Lines of words with no quoting: adjacency lists, pairs, and MovieLens's ``::``."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgcl.data.log import Column, Log
from fastgcl.data.notes import Note
from fastgcl.data.options import Options
from fastgcl.data.readers.cells import Cells, to_log, trimmed
from fastgcl.data.readers.columns import INTERACTIONS, ROLES, Layout
from fastgcl.data.readers.textfile import TextFile


@dataclass(frozen=True)
class Lines:
    """The lines that are not blank, as blocks of word lists, with each line's number and count of words."""

    name: str
    blocks: list[pa.ListArray]
    rows: np.ndarray
    widths: np.ndarray

    @classmethod
    def read(cls, file: TextFile, separator: str | None, start: int) -> Lines:
        blocks, rows, widths, seen = [], [], [], 0
        for block in file.blocks():
            lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([block]), "\n").values)
            numbers = np.arange(seen + 1, seen + len(lines) + 1, dtype=np.int32)
            filled = (pc.binary_length(lines).to_numpy() > 0) & (numbers > start)
            lines, seen = lines.filter(filled), seen + len(lines)
            blocks.append(pc.ascii_split_whitespace(lines) if separator is None else pc.split_pattern(lines, separator))
            rows.append(numbers[filled])
            widths.append(np.diff(blocks[-1].offsets.to_numpy()))
        return cls(file.name, blocks, np.concatenate(rows), np.concatenate(widths))

    def column(self, at: int) -> Column:
        """Each line's word at this place, or the empty text."""
        parts = []
        for block in self.blocks:
            offsets = block.offsets.to_numpy()
            parts.append(block.values.take(pa.array(offsets[:-1] + at, mask=np.diff(offsets) <= at)))
        return Column.of_text([part.fill_null("") for part in parts])

    def as_table(self, layout: Layout, options: Options) -> Cells:
        if (surplus := self.widths > layout.width).any():
            raise ValueError(
                f"row {self.rows[surplus.argmax()]} of {self.name} has {self.widths[surplus.argmax()]} words, but its "
                f"header has {layout.width}; give --format lists, or save ids that hold blanks as CSV"
            )
        columns = {role: self.column(at) for role, at in layout.wanted(options).items()}
        return Cells(self.name, layout, columns, self.rows)

    def first_pairs(self) -> Cells:
        """Each line's first two words."""
        return self.as_table(Layout({"user": 0, "item": 1}, None, int(self.widths.max(initial=2))), Options())

    def as_lists(self, options: Options) -> Log:
        """``user item item ...``. A user alone on a line is kept, with no items."""
        for role in ROLES:
            if getattr(options, f"{role}_col") not in (None, "none"):
                raise ValueError(f"--{role}-col is given, but {self.name} holds lists, which have no columns")
        owners = self.column(0)
        items = Column.of_text(pc.list_slice(block, 1).flatten() for block in self.blocks)
        columns = {"user": Column(owners.values, np.repeat(owners.codes, self.widths - 1)), "item": items}
        layout = Layout({"user": 0, "item": 1}, None, 2)
        cells, padded = trimmed(Cells(self.name, layout, columns, np.repeat(self.rows, self.widths - 1)))
        log = to_log(cells, "lists", options, INTERACTIONS)
        alone = self.widths == 1
        idle = owners.values.take(owners.codes[alone])
        notes = log.notes.plus(padded, Note(self.name, "users with an empty list, kept", len(idle), self.rows[alone]))
        return Log(self.name, log.users, log.items, idle_users=idle, format="lists", rows=len(self.rows), notes=notes)
