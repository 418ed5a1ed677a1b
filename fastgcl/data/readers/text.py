"""What kind of text file this is, and where its data begins."""

import csv
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastgcl.data.log import Log
from fastgcl.data.notes import Note, Notes
from fastgcl.data.options import Options
from fastgcl.data.readers import columns, doubts
from fastgcl.data.readers.cells import Cells, to_log, trimmed
from fastgcl.data.readers.columns import Layout, Schema
from fastgcl.data.readers.delimited import read_delimited
from fastgcl.data.readers.lines import Lines
from fastgcl.data.readers.textfile import TextFile

# By preference, for a line that holds several: a comma is the likelier one to be inside a cell.
_SEPARATORS = ["\t", ";", ",", "|"]
_FIXED: dict[str | None, str | None] = {"tsv": "\t", "movielens": "::", "pairs": None, "lists": None}
_TABLE_SUFFIXES = (".csv", ".tsv", ".inter", ".net")
_FOREIGN_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".xz", ".tar", ".npz", ".npy", ".pkl", ".mat")
_COMMENT = re.compile(r"\s*[#%]+(\s|$)")
_TITLE_LINES = 30


def read_text(path: Path, options: Options, schema: Schema, like: Log | None) -> Log:
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file; save the data to one first")
    file = TextFile(path, options.encoding)
    if options.format is None and file.suffix in _FOREIGN_SUFFIXES:
        raise ValueError(f"{file.name} is a {file.suffix} file, which fastgcl does not read; save it as CSV or Parquet")
    try:
        return _read(file, options, schema, like)
    except UnicodeError:
        raise _not_text(file) from None
    except (pa.ArrowInvalid, csv.Error, OSError) as error:
        if "UTF8" in str(error):
            raise _not_text(file) from None
        raise (OSError if isinstance(error, OSError) else ValueError)(f"cannot read {path}: {error}") from None


def _not_text(file: TextFile) -> ValueError:
    return ValueError(
        f"{file.name} is not {file.encoding.upper()} text; save it as UTF-8, or name its encoding, "
        "such as --encoding cp1252 or --encoding utf-16"
    )


def _read(file: TextFile, options: Options, schema: Schema, like: Log | None) -> Log:
    if any("\0" in line for line in file.head):
        raise ValueError(f"{file.name} holds NUL bytes; if it is UTF-16 give --encoding utf-16, else save it as CSV")
    if not file.has_text_after(0):
        raise ValueError(f"{file.name} is empty")
    if options.format is None and file.head[0].lstrip("[ ").startswith('{"'):
        raise ValueError(f"{file.name} holds JSON, which fastgcl does not read; save it as CSV or Parquet")
    separator, header_at = _dialect(file, options, schema)
    start = _leading_comments(file.head) if header_at is None else header_at + 1
    if not file.has_text_after(start):
        raise ValueError(f"{file.name} has a header or comments, but no rows")
    header = None if header_at is None else _split(_COMMENT.sub("", file.head[header_at], 1), separator)
    sample = [row for line in file.head[start:] if any(row := _split(line, separator))]
    above = np.flatnonzero([bool(line.strip()) for line in file.head[: start if header is None else header_at]]) + 1
    if header is not None:
        doubts.check_titles(
            file.name, {row: _split(file.head[row - 1], separator) for row in above.tolist()}, start, sample
        )
    notes = Notes().plus(Note(file.name, "title or comment rows, skipped", len(above), above))

    if options.format == "lists" or separator in (None, "::"):
        words = sum(map(len, sample)) / max(len(sample), 1)
        file.check_size(max(words / 2, 1), sum(map(len, file.head)) / len(file.head))
        lines = Lines.read(file, separator, start)
        format = options.format or ("movielens" if separator else "pairs")
        if options.format is None and header is None and separator is None:
            format = doubts.lists_or_pairs(lines, sample, options, schema, like)
        if format == "lists":
            log = lines.as_lists(options)
            if header is None and options.header is None:
                doubts.check_first_row(lines.first_pairs(), schema, table=False)
            return replace(log, separator=separator, notes=notes.plus(*log.notes))
        layout = _layout(file.name, header, int(lines.widths.max(initial=0)), sample, options, schema)
        cells = lines.as_table(layout, options)
    else:
        assert separator is not None
        format = "tsv" if separator == "\t" else "csv"
        if header is None and options.format is None:
            doubts.check_not_lists(file.name, sample, separator)
        width = Counter(map(len, sample)).most_common(1)[0][0] if sample else 0
        layout = _layout(file.name, header, width, sample, options, schema)
        file.check_size(1, 0)
        cells, ragged = read_delimited(file, separator, start, width, layout, options)
        notes = notes.plus(*ragged)
    cells, padded = trimmed(cells)
    if header is None:
        _check_headerless(cells, sample, separator, options, schema)
    log = to_log(cells, format, options, schema)
    return replace(log, separator=separator, notes=notes.plus(padded, *log.notes))


def _layout(
    name: str, header: list[str] | None, width: int, sample: list[list[str]], options: Options, schema: Schema
) -> Layout:
    if header is not None:
        return columns.by_name(name, header, options, schema)
    if not width:
        raise ValueError(f"{name} holds no rows of data")
    return columns.by_position(name, width, sample, options)


def _check_headerless(
    cells: Cells, sample: list[list[str]], separator: str | None, options: Options, schema: Schema
) -> None:
    if options.header is None:
        doubts.check_first_row(cells, schema, table=separator is not None)
    if separator in _SEPARATORS and options.separator is None and options.format != "tsv":
        doubts.check_separator(cells.name, sample, separator, _SEPARATORS)


def _dialect(file: TextFile, options: Options, schema: Schema) -> tuple[str | None, int | None]:
    """The separator, None for any run of blanks, and the header's line, from 0, if the file has one."""
    if options.separator is not None or options.format in _FIXED:
        separator = options.separator or _FIXED[options.format]
    else:
        for one in _SEPARATORS:
            if (at := _named_header(file, one, options, schema)) is not None:
                return one, at
        separator = _sniff(file, options)
    at = _named_header(file, separator, options, schema)
    if at is None and options.header:
        first = _leading_comments(file.head)
        filled = (sum(map(bool, _split(line, separator))) for line in file.head[first:])
        at = next((at for at, cells in enumerate(filled, first) if cells > 1), None)
    return separator, at


def _named_header(file: TextFile, separator: str | None, options: Options, schema: Schema) -> int | None:
    lines = [] if options.header is False else file.head[:_TITLE_LINES]
    rows = [_split(line, separator) for line in lines]
    named = [at for at, row in enumerate(rows) if columns.is_header(row, options, schema)]
    # The words of a title, such as "User item export", can hold usual names too.
    return max(named, key=lambda at: separator is None and all(map(schema.knows, rows[at])), default=None)


def _sniff(file: TextFile, options: Options) -> str | None:
    """Judge by a line from the middle, which is neither a title nor a footer."""
    lines = [line for line in file.head[_leading_comments(file.head) :] if line.strip()] or [""]
    line = lines[len(lines) // 2]
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    table = options.format == "csv" or file.suffix in _TABLE_SUFFIXES
    try:
        separator = sniffer.sniff(line[:1000], "".join(_SEPARATORS)).delimiter
    except csv.Error:
        if table:
            raise ValueError(
                f"found no comma, semicolon, tab or bar between the cells of {file.name}; it needs two columns. "
                "Give --separator, or --format pairs or lists if blanks part its ids"
            ) from None
        return "::" if line.count("::") > 1 and len(line.split()) == 1 else None
    return (
        separator if table else doubts.table_or_words(file.name, [_split(one, separator) for one in lines], separator)
    )


def _split(line: str, separator: str | None) -> list[str]:
    if separator in (None, "::"):
        return line.split(separator)
    assert separator is not None
    return next(csv.reader([line], delimiter=separator), [])


def _leading_comments(head: list[str]) -> int:
    return next((at for at, line in enumerate(head) if line.strip() and not _COMMENT.match(line)), len(head))
