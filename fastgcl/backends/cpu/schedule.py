"""How the CPU's sparse product divides a graph."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastgcl.backends.cpu import native
from fastgcl.graph import Graph

# What a batch's mask leaves of a chunk stays in the L1 cache (tuned on a Zen 3); a row counts as a few edges.
_CHUNK_EDGES = 8192
_ROW_EDGES = 4
_PIECE_EDGES = 2048
# kPadding of csrc/cpu/compactor.h: the kernel reads indices this far past the end.
_PADDING = 64


class Schedule:
    """The arrays behind the ``Schedule`` of csrc/cpu/kernels.h. The order of rows changes speed, never results."""

    def __init__(self, graph: Graph, order: np.ndarray | None = None) -> None:
        matrix, self.rows = graph.to_scipy(), graph.shape[0]
        rows = np.arange(graph.shape[0]) if order is None else order
        if order is not None:
            matrix = matrix[order]
        indptr = matrix.indptr.astype(np.int64)
        pieces = np.maximum(1, -(-np.diff(indptr) // _PIECE_EDGES))
        number = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
        start = np.append(np.repeat(indptr[:-1], pieces) + number * _PIECE_EDGES, graph.nnz)
        target = np.repeat(np.arange(len(rows), dtype=np.int32), pieces)
        of_hub = np.repeat(pieces > 1, pieces)
        slot_place = target[of_hub]
        target[of_hub] = ~np.arange(len(slot_place))
        hub_start = np.append(0, pieces[pieces > 1].cumsum())
        chunk = (start[:-1] + _ROW_EDGES * np.arange(len(target))) // _CHUNK_EDGES
        chunk_start = np.append(np.flatnonzero(np.diff(chunk, prepend=-1)), len(target))
        self._indices = torch.from_numpy(np.pad(matrix.indices.astype(np.int32, copy=False), (0, _PADDING)))
        self._order = torch.from_numpy(rows.astype(np.int32))
        arrays = (target, start, matrix.data.astype(np.float32, copy=False), chunk_start, slot_place, hub_start)
        self._tensors = [torch.from_numpy(array) for array in arrays]
        most = int(np.diff(start[chunk_start]).max()), int(np.diff(chunk_start).max())
        self._sizes = graph.shape[1], len(chunk_start) - 1, len(hub_start) - 1, *most
        self.native = self._native(self._indices)

    @cached_property
    def places(self) -> Tensor:
        """The inverse of the order."""
        places = torch.empty_like(self._order)
        places.numpy()[self._order.numpy()] = np.arange(len(places))
        return places

    @cached_property
    def placed(self) -> Any:
        """``native`` for a square graph's operand that holds its rows by place. Sums keep their order."""
        self._placed_indices = self.places.index_select(0, self._indices)
        return self._native(self._placed_indices)

    def _native(self, indices: Tensor) -> Any:
        return native.module.Schedule(*map(native.address, (indices, self._order, *self._tensors)), *self._sizes)
