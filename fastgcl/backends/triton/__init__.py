"""Every kernel in Triton, for GPUs of compute capability 8.0 or more, and for Triton's interpreter.

Widths are compile-time constants; counts are not, so that a new batch size seldom compiles anything. A loop whose
bound is known only at run time is a ``while``, since the interpreter of Triton 3.6 cannot run such a ``for``. No
mask is a scalar, which the interpreter mistypes.
"""

from fastgcl.backends.triton.candidates import candidate_scores
from fastgcl.backends.triton.contrast import info_nce
from fastgcl.backends.triton.dropout import drop_messages
from fastgcl.backends.triton.optimizer import adam
from fastgcl.backends.triton.ranking import topk
from fastgcl.backends.triton.rows import gather, scatter_add
from fastgcl.backends.triton.sampler import sample_negatives
from fastgcl.backends.triton.sparse import product

__all__ = [
    "adam",
    "candidate_scores",
    "drop_messages",
    "gather",
    "info_nce",
    "product",
    "sample_negatives",
    "scatter_add",
    "topk",
]
