"""The BPR ranking loss with the papers' penalties."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import fusions
from fastgcl.ops import arguments
from fastgcl.ops.blend import Operands, Rows


def bpr(
    user: Rows,
    positive: Rows,
    negative: Rows,
    mask: Tensor | None = None,
    *,
    norms: float = 0.0,
    squares: float = 0.0,
    penalised: Sequence[Rows] = (),
) -> Tensor:
    """The mean over B pairs of ``log(1 + Σ_k exp(user · (negative_k - positive)))``, plus two penalties.

    ``user`` and ``positive`` are ``[B, D]``, and ``negative`` is ``[B·K, D]``, pair by pair. ``norms`` weighs the
    Frobenius norms of ``user`` and ``positive`` over B. ``squares`` weighs half the squares of ``penalised``, each
    ``[B·K, d]`` for some K and d, over B. Pairs that are false in ``mask`` ``[B]`` take no part.
    """
    operands = Operands(user, positive, negative, *penalised)
    first = operands.values[0]
    arguments.tensor("user", first, ("B", "D"))
    (pairs, width), like = first.shape, ((first.dtype,), first.device)
    if not first.numel():
        raise ValueError(f"user has shape {list(first.shape)}, but BPR needs at least one row and one column")
    arguments.tensor("positive", operands.values[1], (pairs, width), *like)
    for place, rows in enumerate(operands.values[2:]):
        name = f"penalised[{place - 1}]" if place else "negative"
        arguments.tensor(name, rows, ("B·K", "d" if place else width), *like)
        if rows.shape[0] % pairs or not rows.numel():
            raise ValueError(
                f"{name} has shape {list(rows.shape)}, but it needs the same rows for each of {pairs} pairs"
            )
    if mask is not None:
        arguments.tensor("mask", mask, (pairs,), (torch.bool,), first.device)
        mask = mask.contiguous()
    weights = checks.non_negative("norms", norms), checks.non_negative("squares", squares)
    values = [rows.detach().contiguous() for rows in operands.values]
    return operands.result(*fusions(first).bpr(values, mask, *weights))
