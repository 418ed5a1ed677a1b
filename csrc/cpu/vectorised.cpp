// Compiled once for each instruction set, with FASTGCL_KERNELS naming that build's table.
#include "adam.h"
#include "info_nce.h"
#include "kernels.h"
#include "product.h"
#include "rows.h"
#include "topk.h"

namespace fastgcl {

const Kernels FASTGCL_KERNELS = {product, adam, info_nce, topk, gather, scatter_add, drop_messages, candidate_scores};

}  // namespace fastgcl
