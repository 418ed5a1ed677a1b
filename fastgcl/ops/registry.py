"""Registration with ``torch.library``."""

from collections.abc import Callable
from typing import Any

import torch


def register(name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Define ``fastgcl::name`` with the signature of ``run``; ``fake`` gives its output shapes.

    ``torch.library.custom_op`` does the same, but imports the compiler at its first call, which takes seconds.
    """
    qualified = f"fastgcl::{name}"
    torch.library.define(qualified, torch.library.infer_schema(run, mutates_args=()), tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, fake)
    return getattr(torch.ops.fastgcl, name).default
