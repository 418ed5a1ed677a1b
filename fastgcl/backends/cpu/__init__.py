"""The C++ kernels of csrc/cpu."""

from fastgcl.backends.cpu.dense import adam, bpr, drop_messages, info_nce, topk, uniform
from fastgcl.backends.cpu.native import instruction_set, instruction_sets, threads, use_instruction_set
from fastgcl.backends.cpu.rows import (
    add_terms,
    candidate_scores,
    gather,
    gather_terms,
    hardest,
    inside,
    mark,
    scatter_add,
)
from fastgcl.backends.cpu.sparse import layout, product, reach, sample_negatives

__all__ = [
    "adam",
    "add_terms",
    "bpr",
    "candidate_scores",
    "drop_messages",
    "gather",
    "gather_terms",
    "hardest",
    "info_nce",
    "inside",
    "instruction_set",
    "instruction_sets",
    "layout",
    "mark",
    "product",
    "reach",
    "sample_negatives",
    "scatter_add",
    "threads",
    "topk",
    "uniform",
    "use_instruction_set",
]
