"""How the CPU's sparse product divides a graph."""

import numpy as np
import torch

from fastgcl.backends.cpu import native
from fastgcl.graph import Graph

# A chunk's compacted edges stay in the L1 cache; a row counts as a few edges.
_CHUNK_EDGES = 2048
_ROW_EDGES = 4
_PIECE_EDGES = 2048
# kPadding of csrc/cpu/compactor.h: the kernel reads indices this far past the end.
_PADDING = 64


class Schedule:
    """The arrays behind the ``Schedule`` of csrc/cpu/kernels.h. The order of rows changes speed, never results."""

    def __init__(self, graph: Graph, order: np.ndarray | None = None) -> None:
        matrix = graph.to_scipy()
        rows = np.arange(graph.shape[0]) if order is None else order
        if order is not None:
            matrix = matrix[order]
        indptr = matrix.indptr.astype(np.int64)
        pieces = np.maximum(1, -(-np.diff(indptr) // _PIECE_EDGES))
        place = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
        start = np.append(np.repeat(indptr[:-1], pieces) + place * _PIECE_EDGES, graph.nnz)
        target = np.repeat(rows, pieces).astype(np.int32)
        of_hub = np.repeat(pieces > 1, pieces)
        slot_row = target[of_hub]
        target[of_hub] = ~np.arange(len(slot_row))
        hub_start = np.append(0, pieces[pieces > 1].cumsum())
        chunk = (start[:-1] + _ROW_EDGES * np.arange(len(target))) // _CHUNK_EDGES
        chunk_start = np.append(np.flatnonzero(np.diff(chunk, prepend=-1)), len(target))
        indices = np.pad(matrix.indices.astype(np.int32, copy=False), (0, _PADDING))
        values = matrix.data.astype(np.float32, copy=False)
        arrays = (target, start, indices, values, chunk_start, slot_row, hub_start)
        self.tensors = [torch.from_numpy(array) for array in arrays]
        counts = graph.shape[1], len(chunk_start) - 1, len(hub_start) - 1
        most = int(np.diff(start[chunk_start]).max()), int(np.diff(chunk_start).max())
        self.native = native.module.Schedule(*map(native.address, self.tensors), *counts, *most)
