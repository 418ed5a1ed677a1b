"""CSV and TSV, parsed by Arrow a block at a time. Meanwhile a second thread encodes the wanted columns."""

import csv
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fastgcl.data.dictionary import Dictionary
from fastgcl.data.log import Column
from fastgcl.data.notes import Note
from fastgcl.data.options import Options
from fastgcl.data.readers.cells import Cells
from fastgcl.data.readers.columns import Layout
from fastgcl.data.readers.textfile import TextFile

_BLOCK_BYTES = 2**22  # also the longest row


def read_delimited(
    file: TextFile, separator: str, start: int, width: int, layout: Layout, options: Options
) -> tuple[Cells, list[Note]]:
    """The rows after the first ``start`` lines. Most have ``width`` cells; the others take a slower way."""
    wanted = layout.wanted(options)
    names = [str(column) for column in range(max(width, max(wanted.values()) + 1))]
    ragged = _Ragged(file.name, separator, layout)
    dictionaries = {role: Dictionary() for role in wanted}
    codes: dict[str, list[Future[np.ndarray]]] = {role: [] for role in wanted}
    count, broken, last = 0, [np.zeros(0, np.int64)], ""
    try:
        # One encoder keeps up with the parser, and more would take its core from it.
        with file.stream() as stream, ThreadPoolExecutor(1) as encoder:
            for batch in arrow_csv.open_csv(
                stream,
                # Arrow numbers the ragged rows only when it reads on one thread.
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=_BLOCK_BYTES,
                    skip_rows=start,
                    column_names=names,
                    encoding=file.encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=ragged.take,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                for role, column in wanted.items():
                    codes[role].append(encoder.submit(dictionaries[role].encode, batch.column(column)))
                for cells in batch.columns[layout.width :]:
                    if (at := pc.index(pc.equal(pc.utf8_trim_whitespace(cells), ""), False).as_py()) >= 0:
                        raise ValueError(ragged.surplus(ragged.numbers(start, count + at + 1)[-1], cells[at].as_py()))
                broken += [count + _with_line_breaks(cells) for cells in batch.columns]
                count += len(batch)
                last = batch.columns[-1][-1].as_py() if len(batch) else last
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            ragged.fault = f"{file.name} has a row of over 4 MB after row {start + count}; is a quote left open?"
        raise ValueError(ragged.fault) if ragged.fault else error from None

    rows = ragged.numbers(start, count)
    if ragged.rows:
        rows = np.append(rows, np.array(ragged.rows, np.int32))
    # Arrow lets the end of the file close a quote, and the rest of the file is then one cell.
    if len(last.splitlines()) > 1 and _ends_inside(file, last):
        raise ValueError(_open_quote(file.name, rows[count - 1]))
    columns = {}
    for role, column in wanted.items():
        late = dictionaries[role].encode(pa.array([cells[column] for cells in ragged.cells], pa.string()))
        parts = [part.result() for part in codes.pop(role)]
        columns[role] = Column(dictionaries.pop(role).values(), np.concatenate([*parts, late]), all_used=True)
    spanning = rows[np.unique(np.concatenate(broken))]
    for ids in (columns["user"], columns["item"]) if len(spanning) else ():
        if (flags := ids.where(pc.match_substring_regex(ids.values, r"\S\s*[\r\n]\s*\S"))).any():
            row = rows[flags.argmax()]
            raise ValueError(f"row {row} of {file.name} has a line break inside an id; remove it, or close its quote")
    notes = [
        Note(file.name, "rows with too few cells, filled on the right", len(ragged.short), np.array(ragged.short)),
        Note(file.name, "rows with a line break inside quotes, kept", len(spanning), spanning),
    ]
    return Cells(file.name, layout, columns, rows), notes


class _Ragged:
    """Rows of another width. Spreadsheets drop or add empty cells at the end; any other surplus is a fault."""

    def __init__(self, name: str, separator: str, layout: Layout) -> None:
        self.name, self.separator, self.width = name, separator, layout.width
        self.ids_end = max(layout.roles["user"], layout.roles["item"]) + 1
        self.rows: list[int] = []
        self.short: list[int] = []
        self.cells: list[list[str]] = []
        self.fault: str | None = None

    def take(self, row: arrow_csv.InvalidRow) -> str:
        if row.text.count('"') % 2 and ("\n" in row.text or "\r" in row.text):
            self.fault = _open_quote(self.name, row.number)
            return "error"
        cells = next(csv.reader([row.text], delimiter=self.separator), [])
        if extra := "".join(cells[self.width :]).strip():
            self.fault = self.surplus(row.number, extra)
            return "error"
        if self.ids_end <= len(cells) < min(self.width, row.expected_columns):
            self.short.append(row.number)
        self.rows.append(row.number)
        self.cells.append(cells + [""] * (self.width - len(cells)))
        return "skip"

    def surplus(self, row: int, text: str) -> str:
        return (
            f"row {row} of {self.name} holds {text[:60]!r} beyond the table's {self.width} columns; "
            f"name every column, and put quotes round any cell that holds {self.separator!r}"
        )

    def numbers(self, start: int, count: int) -> np.ndarray:
        """The numbers in the file of the first ``count`` rows that are not ragged."""
        rows = np.arange(start + 1, start + 1 + count + len(self.rows), dtype=np.int32)
        ragged = [row - start - 1 for row in self.rows if row <= rows[-1]]
        return np.delete(rows, ragged)[:count] if ragged else rows[:count]


def _with_line_breaks(cells: pa.Array) -> np.ndarray:
    """The positions of the cells that span lines. One scan of the bytes settles the usual case of none."""
    if np.frombuffer(cells.buffers()[2], np.uint8).min(initial=255) > ord("\r"):
        return np.zeros(0, np.int64)
    return np.flatnonzero(pc.match_substring_regex(cells, r"[\r\n]").to_numpy(zero_copy_only=False))


def _ends_inside(file: TextFile, cell: str) -> bool:
    """Whether this cell's last words are the file's, with no closing quote after them."""
    end = ""
    for block in file.blocks():
        end = block.rstrip().rpartition("\n")[2] or end
    return not end.endswith('"') and [end] == cell.rstrip().splitlines()[-1:]


def _open_quote(name: str, row: int) -> str:
    return f"row {row} of {name} runs on over several lines, as if a quote were left open; close or double the quote"
