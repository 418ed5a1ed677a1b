"""The C++ kernels of csrc/cpu."""

from fastgcl.backends.cpu.dense import adam, candidate_scores, drop_messages, gather, info_nce, scatter_add, topk
from fastgcl.backends.cpu.native import instruction_set, instruction_sets, threads, use_instruction_set
from fastgcl.backends.cpu.sparse import product, reach, sample_negatives

__all__ = [
    "adam",
    "candidate_scores",
    "drop_messages",
    "gather",
    "info_nce",
    "instruction_set",
    "instruction_sets",
    "product",
    "reach",
    "sample_negatives",
    "scatter_add",
    "threads",
    "topk",
    "use_instruction_set",
]
