"""Launchers of the CPU kernels on whole dense matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastgcl.backends.contract import AdamState, Dropout
from fastgcl.backends.cpu import native
from fastgcl.backends.cpu.native import address
from fastgcl.graph import Graph


def drop_messages(x: Tensor, dropout: Dropout, first_column: int) -> None:
    for view in x:
        native.run("drop_messages", native.table(view), *view.shape, first_column, native.dropout(dropout))


def uniform(seed: Tensor, stream: int, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    out = seed.new_empty((rows, columns), dtype=torch.float32)
    native.module.uniform_grid(int(seed), stream, rows, columns, out.data_ptr())
    return out.to(dtype)


def bpr(
    operands: Sequence[Tensor], mask: Tensor | None, norms: float, squares: float
) -> tuple[Tensor, Sequence[Tensor]]:
    pairs, gradients = operands[0].shape[0], [torch.empty_like(x) for x in operands]
    packed = [(x.data_ptr(), to.data_ptr(), x.numel() // pairs) for x, to in zip(operands, gradients, strict=True)]
    return operands[0].new_full((), native.run("bpr", packed, pairs, address(mask), norms, squares)), gradients


def info_nce(
    a: Tensor, b: Tensor, temperature: float, mask: Tensor | None, gradients: bool
) -> tuple[Tensor, Tensor, Tensor]:
    to_a, to_b = (a.new_empty(a.shape[0] if gradients else 0, a.shape[1]) for _ in range(2))
    outputs = (address(to_a), address(to_b)) if gradients else (0, 0)
    problem = native.module.InfoNce(address(a), address(b), address(mask), *a.shape, temperature, *outputs)
    return a.new_full((), native.run("info_nce", problem)), to_a, to_b


def topk(users: Tensor, items: Tensor, k: int, exclude: Graph | None, rows: Tensor | None) -> tuple[Tensor, Tensor]:
    shape = (users.shape[0], min(k, items.shape[0]))
    scores, best = users.new_empty(shape), users.new_empty(shape, dtype=torch.int64)
    if all(shape):
        skip = (0, 0, 0) if exclude is None else map(address, (exclude.indptr, exclude.indices, rows))
        sizes = (shape[0], *items.shape, shape[1])
        problem = native.module.TopK(address(users), address(items), *sizes, *skip, address(scores), address(best))
        native.run("topk", problem)
    if spare := k - shape[1]:
        pad = torch.nn.functional.pad
        return pad(scores, (0, spare), value=-torch.inf), pad(best, (0, spare), value=-1)
    return scores, best


def adam(parameter: Tensor, gradient: Tensor, state: AdamState) -> None:
    (beta1, beta2), step = state.betas, int(state.step)
    corrections = float(state.lr) / (1 - beta1**step), (1 - beta2**step) ** -0.5
    tensors = map(address, (parameter, state.mean, state.square))
    problem = native.module.Adam(*tensors, beta1, beta2, 1 - beta1, 1 - beta2, *corrections, state.eps)
    native.run("adam", problem, address(gradient), parameter.numel())
