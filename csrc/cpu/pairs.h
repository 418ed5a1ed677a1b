// From shuffled pairs to a CSR graph. Threads deal the pairs into buckets of rows, each about the size of the L2 cache,
// and then sort the buckets by digits. Writing the buckets to memory bounds it.
#pragma once

#include <cstdint>

namespace fastgcl {

struct Pairs {
  const int32_t* rows;
  const int32_t* columns;
  int64_t count, row_count, column_count;
};

// Writes the distinct pairs in order. `indptr` comes zeroed; `indices` and `scratch` have room for every pair.
void compress_pairs(const Pairs& pairs, int64_t* indptr, int32_t* indices, uint64_t* scratch, int threads);

}  // namespace fastgcl
