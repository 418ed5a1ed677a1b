"""Launchers of the CPU kernels that walk a graph."""

from functools import cache
from typing import Any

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
_NO_NOISE = (0, 0, 0, 0, 0, 0)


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
    views = len(noise.eps) if noise else x.shape[0]
    out = memory.empty((views, graph.shape[0], x.shape[2]), dtype, x.device)
    if not out.numel():
        return out
    plan = graph.derived(_schedule)
    eps = torch.tensor(noise.eps, dtype=torch.float32) if noise else None
    # Views with operands of their own go one by one: together they would overflow the cache.
    for view, operand in enumerate(x):
        spec = _NO_NOISE
        if noise and eps is not None:
            spec = (address(eps[view]), int(noise.seed), noise.hop, view, noise.first_column, noise.width)
        problem = _problem(plan, operand, needed, live, dropout)
        native.run(
            "product", problem, native.module.Noise(*spec), native.table(out[view]), views // len(x), graph.shape[0]
        )
    return out


def _schedule(graph: Graph) -> Schedule:
    if graph.shape[1] < _LEAST_COLUMNS_TO_ORDER or graph.nnz < _LEAST_EDGES_TO_ORDER:
        return Schedule(graph)
    return Schedule(graph, _order(graph))


def _order(graph: Graph) -> np.ndarray:
    plain = cache(Schedule)

    def multiply(matrix: Graph, x: Tensor) -> Tensor:
        out = memory.empty((matrix.shape[0], x.shape[1]), torch.float32, x.device)
        silence = native.module.Noise(*_NO_NOISE)
        native.run("product", _problem(plain(matrix), x, None, None, None), silence, native.table(out), 1, len(out))
        return out

    with torch.autocast("cpu", enabled=False), torch.device("cpu"):
        order = similar_rows_together(graph, multiply)
    memory.release()
    return order


def _problem(plan: Schedule, x: Tensor, needed: Tensor | None, live: Tensor | None, dropout: Dropout | None) -> Any:
    masks = address(needed), address(live)
    return native.module.Product(plan.native, native.table(x), x.shape[1], *masks, native.dropout(dropout))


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
    native.module.sample_negatives(*csr, address(users), *out.shape, int(seed), address(out), native.threads())
    return out
