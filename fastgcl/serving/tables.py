"""Rows to and from CSV, TSV and Parquet files. Ids stay text, in a spreadsheet too."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fastgcl import files

DELIMITERS = {".csv": ",", ".tsv": "\t", ".parquet": None}
# Text that a spreadsheet would run. Apostrophes before it count, so that adding one can be undone.
_FORMULA = r"(?:['\s]*[=+\-@]|'*[\t\r])"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def write(path: str | os.PathLike[str], rows: pa.RecordBatchReader) -> None:
    from pyarrow import csv, parquet

    delimiter = DELIMITERS[files.suffix(path, DELIMITERS)]
    with files.replacing(path) as partial:
        if delimiter is None:
            writer = parquet.ParquetWriter(partial, rows.schema)
        else:
            writer = csv.CSVWriter(str(partial), rows.schema, write_options=csv.WriteOptions(delimiter=delimiter))
        with writer:
            for batch in rows:
                writer.write(batch if delimiter is None else pa.record_batch([*map(_inert, batch)], rows.schema))


def read(path: str | os.PathLike[str], text: str) -> pa.Table:
    """The inverse of ``write``, for a file whose ids are in the column ``text``."""
    from pyarrow import csv, parquet

    path = Path(path).expanduser()
    if (delimiter := DELIMITERS[files.suffix(path, DELIMITERS)]) is None:
        return parquet.ParquetFile(path).read()
    parsing = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    table = csv.read_csv(path, parse_options=parsing, convert_options=csv.ConvertOptions(column_types={text: "string"}))
    if table.column_names.count(text) != 1:
        return table
    ids = pc.replace_substring_regex(table[text], f"^'({_FORMULA})", r"\1", max_replacements=1)
    return table.set_column(table.column_names.index(text), text, ids)


def _inert(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not pa.types.is_large_string(column.type):
        return column
    runs = pc.and_not(
        pc.match_substring_regex(column, f"^{_FORMULA}"), pc.match_substring_regex(column, _NEGATIVE_NUMBER)
    )
    return pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)
