"""Starting a kernel."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **options: Any) -> None:
    """Run on the device of ``first``, which Triton would not look at, and on that device's current stream."""
    # Triton's default for fused multiply-adds differs between its versions.
    options.setdefault("enable_fp_fusion", True)
    with torch.cuda.device_of(first):
        kernel[grid](first, *arguments, **options)
