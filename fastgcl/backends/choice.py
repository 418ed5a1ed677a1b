"""Which backend serves each kernel, and why."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import cast

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends.contract import Kernels

BACKENDS = ("reference", "cpu", "triton", "cuda")

_forced: list[str] = []


class SlowPathWarning(UserWarning):
    """Plain PyTorch is standing in for a compiled kernel."""


@dataclass(frozen=True)
class Choice:
    backend: str
    reason: str
    slow: bool = False


@contextmanager
def use(backend: str) -> Iterator[None]:
    """Force a backend inside the block, as ``FASTGCL_BACKEND`` does for the process."""
    _forced.append(checks.one_of("backend", backend, BACKENDS))
    try:
        yield
    finally:
        _forced.pop()


def choose(kernel: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Choice:
    """The backend for one function of ``Kernels`` on operands of this device and dtype."""
    return _choose(kernel, device, dtype, _forced[-1] if _forced else os.environ.get("FASTGCL_BACKEND", ""))


def kernels(kernel: str, like: Tensor) -> Kernels:
    """The module that serves ``kernel`` for operands like this one. It warns of a slow path."""
    choice = choose(kernel, like.device, like.dtype)
    if choice.slow:
        warnings.warn(f"{kernel} runs in plain PyTorch: {choice.reason}", SlowPathWarning, stacklevel=1)
    return cast(Kernels, import_module(f"fastgcl.backends.{choice.backend}"))


@cache
def _choose(kernel: str, device: torch.device, dtype: torch.dtype, forced: str) -> Choice:
    if forced and checks.one_of("FASTGCL_BACKEND", forced, BACKENDS) == "reference":
        return Choice("reference", "it was asked for")
    if dtype == torch.float64:
        return Choice("reference", "the compiled kernels take float32, not float64", slow=True)
    if device.type == "cpu" and forced in ("", "cpu"):
        return Choice("cpu", "the tensors are on the CPU")
    if forced:
        raise ValueError(f"the {forced} backend was asked for, but it cannot serve tensors on {device}")
    return Choice("reference", f"there are no compiled kernels for {device.type}", slow=True)
