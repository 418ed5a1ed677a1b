"""Softmax attention over each row's entries. Nothing of size entries × d is stored."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastgcl.backends import kernels
from fastgcl.graph import Graph
from fastgcl.ops import arguments

# Entries of one row that share a query in the backward pass. Rows are padded to a multiple of it.
_PIECE = 8


def attend(graph: Graph, logits: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Average ``x`` ``[columns, d]`` over each row's entries, weighted by the softmax of their ``logits`` ``[nnz]``.

    Returns the averages ``[rows, d]`` and each row's log-sum-exp ``[rows]``, by which rows can be merged. A row with
    no entry gives zeros and -inf. The graph's values are not read.
    """
    arguments.graph("graph", graph)
    arguments.tensor("x", x, (graph.shape[1], "d"), device=graph.device)
    arguments.tensor("logits", logits, (graph.nnz,), (x.dtype,), graph.device)
    return _Attend.apply(graph, logits.contiguous(), x.contiguous())


class _Layout:
    """A graph's entries by row, by column, and in pieces of equal length."""

    def __init__(self, graph: Graph) -> None:
        self.rows, self.columns = (side.long() for side in graph.pairs())
        self.by_column = self.columns.argsort(stable=True)
        self.rows_by_column = self.rows[self.by_column]
        self.column_starts = F.pad(self.columns.bincount(minlength=graph.shape[1]).cumsum(0), (1, 0))
        pieces = (graph.degrees() + _PIECE - 1) // _PIECE
        self.piece_rows = torch.repeat_interleave(pieces)
        shift = (pieces.cumsum(0) - pieces) * _PIECE - graph.indptr[:-1]
        self.slots = torch.arange(graph.nnz, device=graph.device) + shift[self.rows]
        self.pieces = self.columns.new_zeros(len(self.piece_rows), _PIECE).put_(self.slots, self.columns)


def _weighted_sums(x: Tensor, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(
        indices, x.detach(), starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, logits: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        ctx.layout = layout = graph.derived(_Layout)
        most = torch.segment_reduce(logits, "max", offsets=graph.indptr, unsafe=True, initial=-torch.inf)
        weights = (logits - most.index_select(0, layout.rows)).exp_()
        total = torch.segment_reduce(weights, "sum", offsets=graph.indptr, unsafe=True, initial=0)
        weights /= total.index_select(0, layout.rows)
        mean = _weighted_sums(x, layout.columns, graph.indptr, weights)
        ctx.save_for_backward(weights, x, mean)
        return mean, most + total.log()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_mean: Tensor, to_total: Tensor) -> tuple[None, Tensor, Tensor]:
        (weights, x, mean), layout = ctx.saved_tensors, ctx.layout
        to_mean = to_mean.contiguous()
        to_x = _weighted_sums(
            to_mean, layout.rows_by_column, layout.column_starts, weights.index_select(0, layout.by_column)
        )
        queries = to_mean.index_select(0, layout.piece_rows)
        products = kernels("candidate_scores", x).candidate_scores(queries, x, layout.pieces)
        shared = (to_total - (to_mean * mean).sum(1)).index_select(0, layout.rows)
        return None, weights * (products.flatten().index_select(0, layout.slots) + shared), to_x
