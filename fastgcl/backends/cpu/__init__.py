"""The C++ kernels of csrc/cpu."""

from fastgcl import released
from fastgcl.backends.cpu.dense import (
    adam,
    bpr,
    drop_messages,
    grouped_softmax,
    info_nce,
    pool,
    softmax_against,
    spread,
    topk,
    topk_of_scores,
    uniform,
    uniformity,
)
from fastgcl.backends.cpu.native import instruction_set, instruction_sets, threads, use_instruction_set
from fastgcl.backends.cpu.rows import (
    add_terms,
    candidate_scores,
    copy_rows,
    first_occurrences,
    gather,
    gather_terms,
    hardest,
    inside,
    mark,
    scatter_add,
)
from fastgcl.backends.cpu.sparse import path_sums, product, reach, row_order, sample_negatives

__all__ = [
    "adam",
    "add_terms",
    "bpr",
    "candidate_scores",
    "copy_rows",
    "drop_messages",
    "first_occurrences",
    "gather",
    "gather_terms",
    "grouped_softmax",
    "hardest",
    "info_nce",
    "inside",
    "instruction_set",
    "instruction_sets",
    "mark",
    "path_sums",
    "pool",
    "product",
    "reach",
    "row_order",
    "sample_negatives",
    "scatter_add",
    "softmax_against",
    "spread",
    "threads",
    "topk",
    "topk_of_scores",
    "uniform",
    "uniformity",
    "use_instruction_set",
]


__getattr__ = released.names(__name__)
