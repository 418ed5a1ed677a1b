"""Differentiable ops. Each checks its arguments and runs on the best backend for their device."""

from fastgcl.ops.attend import attend
from fastgcl.ops.blend import Blend, Read
from fastgcl.ops.bpr import bpr
from fastgcl.ops.dropout import dropout
from fastgcl.ops.hop_mix import hop_mix
from fastgcl.ops.hops import Hops, Propagation
from fastgcl.ops.info_nce import info_nce
from fastgcl.ops.propagate import propagate
from fastgcl.ops.sample import sample_negatives
from fastgcl.ops.spmm import spmm
from fastgcl.ops.topk import topk

__all__ = [
    "Blend",
    "Hops",
    "Propagation",
    "Read",
    "attend",
    "bpr",
    "dropout",
    "hop_mix",
    "info_nce",
    "propagate",
    "sample_negatives",
    "spmm",
    "topk",
]
