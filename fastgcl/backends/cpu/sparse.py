"""Launchers of the CPU kernels that walk a graph."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from fastgcl.backends import memory
from fastgcl.backends.contract import Dropout, Noise
from fastgcl.backends.cpu import native
from fastgcl.backends.cpu.native import address
from fastgcl.backends.cpu.ordering import similar_rows_together
from fastgcl.backends.cpu.schedule import Schedule
from fastgcl.graph import Graph

# Shares of a graph's edges. Rows with more than the first reach nearly everything, so it is not worth looking.
# Past the second, skipping the other rows saves less than the masks cost.
_MOST_READ = 0.1
_MOST_REACHED = 0.8
# A smaller graph's operand mostly stays in the L2 cache in any order.
_LEAST_COLUMNS_TO_ORDER = 1 << 14
_LEAST_EDGES_TO_ORDER = 1 << 18


def product(
    graph: Graph,
    x: Tensor,
    *,
    needed: Tensor | None = None,
    live: Tensor | None = None,
    noise: Noise | None = None,
    dropout: Dropout | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    (operands, _, width), rows = x.shape, graph.shape[0]
    views = len(noise.eps) if noise else operands
    out = memory.empty((views, rows, width), dtype, x.device)
    if views * rows * width:
        _launch(graph.derived(_schedule), x, out, needed, live, noise, dropout)
    return out


def _launch(
    plan: Schedule,
    x: Tensor,
    out: Tensor,
    needed: Tensor | None = None,
    live: Tensor | None = None,
    noise: Noise | None = None,
    dropout: Dropout | None = None,
) -> None:
    """Python runs on a cold cache between two products, so this makes no tensor and only one call."""
    tables = [(one.data_ptr(), one.dtype is torch.bfloat16, one.shape[0]) for one in (x, out)]
    drawn = (noise.eps, int(noise.seed), noise.hop, noise.first_column, noise.width) if noise else ((), 0, 0, 0, 0)
    masks = address(needed), address(live)
    native.run("product", plan.native, *tables, *out.shape[1:], *masks, drawn, native.dropout(dropout))


def _schedule(graph: Graph) -> Schedule:
    if graph.shape[1] < _LEAST_COLUMNS_TO_ORDER or graph.nnz < _LEAST_EDGES_TO_ORDER:
        return Schedule(graph)
    return Schedule(graph, _order(graph))


def _order(graph: Graph) -> np.ndarray:
    plain = cache(Schedule)

    def multiply(matrix: Graph, x: Tensor) -> Tensor:
        out = memory.empty((1, matrix.shape[0], x.shape[1]), torch.float32, x.device)
        _launch(plain(matrix), x[None], out)
        return out[0]

    with torch.autocast("cpu", enabled=False), torch.device("cpu"):
        order = similar_rows_together(graph, multiply)
    memory.release()
    return order


def reach(graph: Graph, mask: Tensor) -> Tensor | None:
    """The mask of a square graph's rows that the rows of ``mask`` read, or None if they hold most of its edges."""
    reached = torch.zeros_like(mask)
    csr = address(graph.indptr), address(graph.indices), graph.shape[0]
    limits = int(_MOST_READ * graph.nnz), int(_MOST_REACHED * graph.nnz)
    few = native.module.reach(*csr, address(mask), *limits, address(reached), native.threads())
    return reached if few else None


def sample_negatives(seen: Graph, users: Tensor, count: int, seed: Tensor) -> Tensor:
    out = users.new_empty(users.shape[0], count)
    csr = address(seen.indptr), address(seen.indices), seen.shape[1]
    native.run("sample_negatives", *csr, address(users), *out.shape, int(seed), address(out))
    return out
