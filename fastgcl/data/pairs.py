"""Set operations on 0/1 graphs. Entries are in CSR order throughout."""

import numpy as np
import torch

from fastgcl.backends.cpu import native
from fastgcl.graph import Graph


def empty(shape: tuple[int, int]) -> Graph:
    return Graph(torch.zeros(shape[0] + 1, dtype=torch.int64), torch.zeros(0, dtype=torch.int32), None, shape)


def of(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Graph:
    """As ``Graph.from_pairs``, for positions known to be in range. It is far quicker on shuffled rows."""
    rows, columns = (np.ascontiguousarray(side, np.int32) for side in (rows, columns))
    indptr = np.zeros(shape[0] + 1, np.int64)
    indices, scratch = np.empty(len(rows), np.int32), np.empty(len(rows), np.uint64)
    given = native.module.Pairs(rows.ctypes.data, columns.ctypes.data, len(rows), *shape)
    native.module.compress_pairs(given, indptr.ctypes.data, indices.ctypes.data, scratch.ctypes.data, native.threads())
    if indptr[-1] < len(indices):
        indices = indices[: indptr[-1]].copy()
    return Graph(torch.from_numpy(indptr), torch.from_numpy(indices), None, shape)


def keys(graph: Graph) -> np.ndarray:
    """``row × columns + column`` of each entry, int64 ``[nnz]``, rising."""
    result = np.repeat(np.arange(graph.shape[0], dtype=np.int64) * graph.shape[1], graph.degrees().numpy())
    result += graph.indices.numpy()
    return result


def select(graph: Graph, keep: np.ndarray) -> Graph:
    """The entries where ``keep``, bool ``[nnz]``, is true."""
    at = np.flatnonzero(keep)
    indptr = np.searchsorted(at, graph.indptr.numpy())
    return Graph(torch.from_numpy(indptr), torch.from_numpy(graph.indices.numpy()[at]), None, graph.shape)


def union(first: Graph, *others: Graph) -> Graph:
    filled = [graph for graph in (first, *others) if graph.nnz] or [first]
    if len(filled) == 1:
        return filled[0]
    rows, columns = (torch.cat(parts) for parts in zip(*(graph.pairs() for graph in filled), strict=True))
    return Graph.from_pairs(rows, columns, first.shape)


def without(graph: Graph, other: Graph) -> Graph:
    """The entries of ``graph`` that ``other`` lacks."""
    if not graph.nnz or not other.nnz:
        return graph
    own, taken = keys(graph), keys(other)
    return select(graph, taken.take(np.searchsorted(taken, own), mode="clip") != own)


def column_degrees(graph: Graph) -> np.ndarray:
    return torch.bincount(graph.indices, minlength=graph.shape[1]).numpy()
