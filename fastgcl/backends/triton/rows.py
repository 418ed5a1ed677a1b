"""Reading a batch's rows from tables, and adding gradients back to them.

A program moves a few rows. At a batch's size the time is that of a launch, so the aim is to launch little. Repeated
rows are added without atomics: the ids are sorted, and the first entry of each run adds up the whole run.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastgcl.backends.triton.launch import launch
from fastgcl.backends.triton.tiles import blocks, row_tile

# Up to this many ids, comparing all pairs in one launch stands in for the many launches of a radix sort.
_COUNTED = 16384
_RANKED, _COMPARED = 16, 512
_IN_FLIGHT = 4


@triton.jit(do_not_specialize=["count"])
def _gather(
    rows: tl.tensor,
    tables: tl.tuple,
    weights: tl.tuple,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (place < count) & (column < WIDTH)
    offset = tl.load(rows + place, place < count, 0) * WIDTH + column
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for table in tl.static_range(len(tables)):
        total += weights[table] * tl.load(tables[table] + offset, inside, 0.0).to(tl.float32)
    tl.store(out + place * WIDTH + column, total, inside)


@triton.jit(do_not_specialize=["count"])
def _sort_by_counting(
    rows: tl.tensor,
    ordered: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    RANKED: tl.constexpr,
    COMPARED: tl.constexpr,
) -> None:
    """A stable sort: an id's place is the number of ids that go before it."""
    entry = tl.program_id(0) * RANKED + tl.arange(0, RANKED)[:, None]
    row = tl.load(rows + entry, entry < count, 0).to(tl.int32)
    before = tl.zeros((RANKED, COMPARED), tl.int32)
    first = 0
    while first < count:
        other = first + tl.arange(0, COMPARED)[None, :]
        rival = tl.load(rows + other, other < count, 2**31 - 1).to(tl.int32)
        before += (rival < tl.where(other < entry, row + 1, row)).to(tl.int32)
        first += COMPARED
    place = tl.sum(before, 1, keep_dims=True)
    tl.store(ordered + place, row, entry < count)
    tl.store(order + place, entry, entry < count)


@triton.jit(do_not_specialize=["count"])
def _add_runs(
    table: tl.tensor,
    ordered: tl.tensor,
    order: tl.tensor,
    values: tl.tensor,
    weight: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    IN_FLIGHT: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = column < WIDTH
    row = tl.load(ordered + place, place < count, -1)
    leads = (place < count) & (tl.load(ordered + place - 1, (place > 0) & (place < count), -1) != row)
    target = table + row * WIDTH + column
    old = tl.load(target, leads & inside, 0.0).to(tl.float32)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    done = 0
    unfinished = 1
    while unfinished > 0:
        for step in tl.static_range(IN_FLIGHT):
            later = place + done + step
            same = leads & (tl.load(ordered + later, later < count, -1) == row)
            entry = tl.load(order + later, later < count, 0)
            total += tl.load(values + entry * WIDTH + column, same & inside, 0.0)
        unfinished = tl.max(same.to(tl.int32))
        done += IN_FLIGHT
    tl.store(target, old + weight * total, leads & inside)


def gather(tables: Sequence[Tensor], weights: Sequence[float], rows: Tensor) -> Tensor:
    count, width = len(rows), tables[0].shape[1]
    out = rows.new_empty(count, width, dtype=torch.float32)
    height, columns = row_tile(width)
    launch(
        _gather,
        (blocks(count, height), blocks(width, columns)),
        rows,
        tuple(tables),
        tuple(map(float, weights)),
        out,
        count,
        width,
        height,
        columns,
    )
    return out


def scatter_add(table: Tensor, rows: Tensor, values: Tensor, weight: float) -> None:
    count, width = values.shape
    height, columns = row_tile(width)
    if count <= _COUNTED and len(table) < 2**31:
        ordered, order = torch.empty_like(rows), torch.empty_like(rows)
        launch(_sort_by_counting, (blocks(count, _RANKED),), rows, ordered, order, count, _RANKED, _COMPARED)
    else:
        ordered, order = rows.sort(stable=True)
    launch(
        _add_runs,
        (blocks(count, height), blocks(width, columns)),
        table,
        ordered,
        order,
        values,
        float(weight),
        count,
        width,
        height,
        columns,
        _IN_FLIGHT,
    )
