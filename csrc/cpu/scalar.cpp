// The kernels that only follow indices. Threads take spans of rows; branches and cache misses bound them.
#include <algorithm>

#include "../common/rng.h"
#include "kernels.h"

namespace fastgcl {

static int64_t edges_of(const int64_t* indptr, int64_t rows, const bool* mask, int threads) {
  int64_t edges = 0;
#pragma omp parallel for num_threads(threads) schedule(static) reduction(+ : edges) if (rows > 1 << 15)
  for (int64_t row = 0; row < rows; ++row) edges += -static_cast<int64_t>(mask[row]) & (indptr[row + 1] - indptr[row]);
  return edges;
}

// Marks the columns of a square graph's masked rows in the zeroed `reached`. Gives up, returning false, if the masked
// rows have more than `most_read` edges or the reached rows more than `most_reached`.
bool reach(const int64_t* indptr, const int32_t* indices, int64_t rows, const bool* mask, int64_t most_read,
           int64_t most_reached, bool* reached, int threads) {
  if (edges_of(indptr, rows, mask, threads) > most_read) return false;
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4096) if (rows > 1 << 18)
  for (int64_t row = 0; row < rows; ++row) {
    if (!mask[row]) continue;
    for (int64_t edge = indptr[row], end = indptr[row + 1]; edge < end; ++edge) {
      __atomic_store_n(reached + indices[edge], true, __ATOMIC_RELAXED);
    }
  }
  return edges_of(indptr, rows, reached, threads) <= most_reached;
}

void mark(bool* mask, const int64_t* rows, int64_t count) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) mask[rows[i]] = true;
}

bool inside(const int64_t* ids, int64_t count, int64_t size, const bool* mask, int threads) {
  constexpr int64_t kSpan = 1 << 11;  // stays in the L1 cache for the second loop
  uint8_t all = 1;
#pragma omp parallel for num_threads(threads) schedule(static) reduction(& : all) if (count > 16 * kSpan)
  for (int64_t first = 0; first < count; first += kSpan) {
    const int64_t end = std::min(first + kSpan, count);
    uint64_t signs = 0;
    for (int64_t i = first; i < end; ++i) signs |= ids[i] | (size - 1 - static_cast<uint64_t>(ids[i]));
    uint8_t found = signs >> 63 == 0;
    if (found && mask) {
#pragma GCC unroll 8
      for (int64_t i = first; i < end; ++i) found &= mask[ids[i]];
    }
    all &= found;
  }
  return all;
}

void uniform_grid(int64_t seed, uint32_t stream, int64_t rows, int64_t columns, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const uint32_t key = row_key(stream_key(seed, stream, 0, 0), static_cast<uint32_t>(row));
    for (int64_t column = 0; column < columns; ++column) *out++ = uniform(draw(key, static_cast<uint32_t>(column)));
  }
}

}  // namespace fastgcl
