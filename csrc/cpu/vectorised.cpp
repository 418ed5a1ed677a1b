// Compiled once for each instruction set, with FASTGCL_KERNELS naming that build's table.
#include "adam.h"
#include "bpr.h"
#include "hardest.h"
#include "info_nce.h"
#include "kernels.h"
#include "product.h"
#include "rows.h"
#include "sampler.h"
#include "topk.h"

namespace fastgcl {

const Kernels FASTGCL_KERNELS = {product,      adam,      info_nce,        topk,
                                 gather_terms, add_terms, drop_messages,   candidate_scores,
                                 hardest,      bpr,       sample_negatives};

}  // namespace fastgcl
