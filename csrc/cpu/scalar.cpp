// The kernels that only follow indices. Threads take spans of rows; branches and cache misses bound them.
#include "../common/sample.h"
#include "kernels.h"

namespace fastgcl {

void sample_negatives(const int64_t* indptr, const int32_t* indices, int64_t items, const int64_t* users, int64_t batch,
                      int64_t count, int64_t seed, int64_t* out, int threads) {
  const uint32_t key = stream_key(seed, kNegatives, 0, 0);
#pragma omp parallel for num_threads(threads) schedule(static) if (batch * count > 1024)
  for (int64_t b = 0; b < batch; ++b) {
    if (b + 8 < batch) __builtin_prefetch(indices + indptr[users[b + 8]]);
    const int64_t first = indptr[users[b]], degree = indptr[users[b] + 1] - first;
    const uint32_t own_key = row_key(key, static_cast<uint32_t>(b));
    int64_t m = 0;
    const auto take = [&]<int N>() {
      for (; m + N <= count; m += N) {
        uint32_t bits[N];
        for (int i = 0; i < N; ++i) bits[i] = draw(own_key, static_cast<uint32_t>(m + i));
        unseen_items<N>(indices + first, degree, items, bits, out + b * count + m);
      }
    };
    take.operator()<8>();
    take.operator()<1>();
  }
}

static int64_t edges_of(const int64_t* indptr, int64_t rows, const bool* mask) {
  int64_t edges = 0;
  for (int64_t row = 0; row < rows; ++row) edges += mask[row] * (indptr[row + 1] - indptr[row]);
  return edges;
}

// Marks the columns of a square graph's masked rows in the zeroed `reached`. Gives up, returning false, if the masked
// rows have more than `most_read` edges or the reached rows more than `most_reached`.
bool reach(const int64_t* indptr, const int32_t* indices, int64_t rows, const bool* mask, int64_t most_read,
           int64_t most_reached, bool* reached, int threads) {
  if (edges_of(indptr, rows, mask) > most_read) return false;
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4096) if (rows > 1 << 18)
  for (int64_t row = 0; row < rows; ++row) {
    if (!mask[row]) continue;
    for (int64_t edge = indptr[row], end = indptr[row + 1]; edge < end; ++edge) {
      __atomic_store_n(reached + indices[edge], true, __ATOMIC_RELAXED);
    }
  }
  return edges_of(indptr, rows, reached) <= most_reached;
}

void mark(bool* mask, const int64_t* rows, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) mask[rows[i]] = true;
}

bool inside(const int64_t* ids, int64_t count, int64_t size, const bool* mask) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    if (static_cast<uint64_t>(ids[i]) >= static_cast<uint64_t>(size) || (mask && !mask[ids[i]])) return false;
  }
  return true;
}

void uniform_grid(int64_t seed, uint32_t stream, int64_t rows, int64_t columns, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const uint32_t key = row_key(stream_key(seed, stream, 0, 0), static_cast<uint32_t>(row));
    for (int64_t column = 0; column < columns; ++column) *out++ = uniform(draw(key, static_cast<uint32_t>(column)));
  }
}

}  // namespace fastgcl
