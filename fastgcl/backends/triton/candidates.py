"""Scores of sampled candidates.

A program scores a run of (sample, candidate) pairs. The speed is bound by how fast the L2 cache serves random rows;
neighbouring pairs share a query, which comes from L1.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastgcl.backends.triton.launch import launch
from fastgcl.backends.triton.tiles import blocks, row_tile


@triton.jit(do_not_specialize=["pairs"])
def _score(
    query: tl.tensor,
    table: tl.tensor,
    candidates: tl.tensor,
    out: tl.tensor,
    pairs: tl.tensor,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    PAIRS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)[:, None]
    active = pair < pairs
    row = tl.load(candidates + pair, active, 0)
    total = tl.zeros((PAIRS, COLUMNS), tl.float32)
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = active & (column < WIDTH)
        candidate = tl.load(table + row * WIDTH + column, inside, 0.0).to(tl.float32)
        total += candidate * tl.load(query + pair // COUNT * WIDTH + column, inside, 0.0)
    tl.store(out + pair, tl.sum(total, 1, keep_dims=True), active)


def candidate_scores(query: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
    out = query.new_empty(candidates.shape)
    width = query.shape[1]
    pairs, columns = row_tile(width, 2048)
    # Without fusion, no row can be rounded differently from an equal one by its place in the tile.
    launch(
        _score,
        (blocks(out.numel(), pairs),),
        query,
        table,
        candidates,
        out,
        out.numel(),
        out.shape[1],
        width,
        pairs,
        columns,
        enable_fp_fusion=False,
    )
    return out
