"""Sources whose cells have types: Parquet, a pandas DataFrame and a sparse matrix."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgcl.data import limits
from fastgcl.data.log import Column, Log
from fastgcl.data.options import Options
from fastgcl.data.readers import columns
from fastgcl.data.readers.cells import Cells, to_log
from fastgcl.data.readers.columns import Layout, Schema
from fastgcl.graph import Graph

_TYPICAL_ID_BYTES = 16  # of a row's two ids


def read_parquet(path: Path, options: Options, schema: Schema) -> Log:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetDataset(path)
        names, rows = file.schema.names, sum(part.count_rows() for part in file.fragments)
        limits.check_reading(path.name, rows, _TYPICAL_ID_BYTES * rows)
        layout = columns.by_name(path.name, names, options, schema)
        cells = _cells(path.name, layout, options, rows, lambda at: file.read([names[at]]).column(0))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read {path} as Parquet: {error}") from None
    return to_log(cells, "parquet", options, schema)


def read_frame(frame: Any, options: Options, schema: Schema) -> Log:
    name = "the trust DataFrame" if schema.social else "the DataFrame"
    if all(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    if list(frame.columns) == list(range(frame.shape[1])):
        layout = columns.by_position(name, frame.shape[1], [list(map(str, row)) for row in frame[:50].values], options)
    else:
        layout = columns.by_name(name, [str(title) for title in frame.columns], options, schema)

    def cells_at(at: int) -> pa.Array:
        series = frame.iloc[:, at]
        try:
            return pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # a mix of types, or integers past 64 bits
            return pa.array([str(cell) for cell in series], pa.string(), mask=series.isna().to_numpy())

    return to_log(_cells(name, layout, options, len(frame), cells_at), "dataframe", options, schema)


def read_matrix(matrix: Any, options: Options, schema: Schema) -> Log:
    """Rows are users and columns items, each named by its number from 0. The values are ratings."""
    name = "the trust matrix" if schema.social else "the matrix"
    limits.check_counts(sum(matrix.shape), 0)
    limits.check_memory(f"a matrix of shape {tuple(matrix.shape)}", 80 * sum(matrix.shape))
    graph = Graph.from_sparse(matrix).to("cpu")
    users, items = (pa.array(np.arange(size)).cast(pa.large_string()) for size in graph.shape)
    rows, indices = (side.numpy() for side in graph.pairs())
    ratings = Column.of(pa.array(graph.values.contiguous().numpy()))
    by_role = {"user": Column(users, rows), "item": Column(items, indices), "rating": ratings}
    layout = Layout({role: at for at, role in enumerate(by_role)}, ["row", "column", "value"], 3)
    log = to_log(Cells(name, layout, by_role, np.arange(1, graph.nnz + 1)), "matrix", options, schema)
    return replace(log, idle_users=users, idle_items=items)


def _cells(name: str, layout: Layout, options: Options, rows: int, cells_at: Callable[[int], Any]) -> Cells:
    by_role = {}
    for role, at in layout.wanted(options).items():
        cells, place = cells_at(at), f"{layout.title(at)!r} in {name}"
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if role in ("user", "item") and pa.types.is_floating(cells.type):
            cells = _whole_if_possible(cells, place)
        try:
            by_role[role] = Column.of(cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise TypeError(f"{place} holds {cells.type}, but it must hold one text or number a row") from None
    return Cells(name, layout, by_role, np.arange(1, rows + 1, dtype=np.int32))


def _whole_if_possible(ids: Any, place: str) -> Any:
    """pandas turns whole numbers into floats when one is missing; 7.0 is then the id 7."""
    ids = pc.if_else(pc.is_nan(ids), None, ids)
    if (pc.max(pc.abs(ids)).as_py() or 0) >= (2**53 if ids.type == pa.float64() else 2**24):
        raise ValueError(f"{place} holds floats too large to be exact ids; read that column as text")
    return ids.cast(pa.int64()) if pc.all(pc.equal(pc.floor(ids), ids)).as_py() else ids
