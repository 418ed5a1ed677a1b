"""The InfoNCE contrastive loss."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastgcl import checks
from fastgcl.backends import kernels
from fastgcl.ops import arguments
from fastgcl.ops.blend import Blend, Operands, Rows
from fastgcl.ops.registry import register

# Below this, sums of logits can overflow float32.
LEAST_TEMPERATURE = 1e-20


def info_nce(a: Rows, b: Rows, temperature: float = 0.2, mask: Tensor | None = None) -> Tensor:
    """The mean over i of ``-log softmax_j(cos(a_i, b_j) / temperature)[i]``, for two ``[B, d]`` views.

    Rows that are false in ``mask`` ``[B]`` take no part. The B × B matrix is never stored.
    """
    if not isinstance(a, Blend) and not isinstance(b, Blend):
        _check(a, b, mask)
        gradients = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
        return _op(a, b, checked_temperature(temperature), mask, gradients)[0]
    operands = Operands(a, b)
    a, b = operands.values
    _check(a, b, mask)
    loss, *slopes = _run(a.detach(), b.detach(), checked_temperature(temperature), mask, operands.need_gradients())
    return operands.result(loss, slopes)


def _check(a: Tensor, b: Tensor, mask: Tensor | None) -> None:
    arguments.tensor("a", a, ("B", "d"))
    arguments.tensor("b", b, tuple(a.shape), (a.dtype,), a.device)
    if a.numel() == 0:
        raise ValueError(f"a has shape {list(a.shape)}, but InfoNCE needs at least one row and one column")
    if mask is not None:
        arguments.tensor("mask", mask, (a.shape[0],), (torch.bool,), a.device)


def checked_temperature(temperature: float) -> float:
    if checks.positive("temperature", temperature) < LEAST_TEMPERATURE:
        raise ValueError(f"temperature is {temperature}, but float32 needs it to be at least {LEAST_TEMPERATURE}")
    return float(temperature)


def _run(
    a: Tensor, b: Tensor, temperature: float, mask: Tensor | None, gradients: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients come with the loss, which saves computing the logits twice."""
    mask = None if mask is None else mask.contiguous()
    return kernels("info_nce", a).info_nce(a.contiguous(), b.contiguous(), temperature, mask, gradients)


def _fake(
    a: Tensor, b: Tensor, temperature: float, mask: Tensor | None, gradients: bool
) -> tuple[Tensor, Tensor, Tensor]:
    shape = (a.shape[0] if gradients else 0, a.shape[1])
    return a.new_empty(()), a.new_empty(shape), a.new_empty(shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


@once_differentiable
def _backward(ctx: Any, scale: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    to_a, to_b = (None if scale is None else gradient * scale for gradient in ctx.saved_tensors)
    return to_a, to_b, None, None, None


_op = register("info_nce", _run, _fake)
torch.library.register_autograd(_op, _backward, setup_context=_remember)
