// Uniform negatives. Threads take equal spans of users. A user with few items and many draws compares a vector of
// ranks with every item, which needs no branch; the others search, as ../common/sample.h does.
#pragma once

#include "../common/sample.h"
#include "kernels.h"
#include "simd.h"

namespace fastgcl {
namespace {

// Past this many items a search is quicker. Tuned on Yelp2018 with AVX-512, on an Ice Lake Xeon.
constexpr int64_t kMostCompared = 20 * kLanes;

// `unseen_items` for the draws from `first` on, in `Vectors` vectors.
template <int Vectors>
FASTGCL_INLINE void compare_with_all(const int32_t* seen, int32_t degree, uint32_t unseen, uint32_t key, int32_t first,
                                     int64_t* out) {
  typedef uint64_t Wide __attribute__((vector_size(8 * kLanes)));
  Ints ranks[Vectors], items[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const Bits bits = draw(key, (Bits)(lane_numbers() + first + v * kLanes));
    items[v] = ranks[v] = __builtin_convertvector(__builtin_convertvector(bits, Wide) * unseen >> 32, Ints);
  }
  for (int32_t j = 0; j < degree; ++j) {
    const int32_t before = seen[j] - j;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) items[v] = ranks[v] >= before ? items[v] + 1 : items[v];
  }
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const Wide wide = __builtin_convertvector((Bits)items[v], Wide);
    std::memcpy(out + v * kLanes, &wide, sizeof wide);
  }
}

void sample_negatives(const int64_t* indptr, const int32_t* indices, int64_t items, const int64_t* users, int64_t batch,
                      int64_t count, int64_t seed, int64_t* out, int threads) {
  const uint32_t key = stream_key(seed, kNegatives, 0, 0);
#pragma omp parallel for num_threads(threads) schedule(static) if (batch * count > 1024)
  for (int64_t b = 0; b < batch; ++b) {
    if (b + 16 < batch) __builtin_prefetch(indptr + users[b + 16]);
    if (b + 8 < batch) prefetch(indices + indptr[users[b + 8]], 48);
    const int32_t* seen = indices + indptr[users[b]];
    const int64_t degree = indptr[users[b] + 1] - indptr[users[b]];
    const uint32_t own_key = row_key(key, static_cast<uint32_t>(b));
    int64_t m = 0, *own = out + b * count;
    const auto compare = [&]<int Vectors>() {
      for (; m + Vectors * kLanes <= count; m += Vectors * kLanes)
        compare_with_all<Vectors>(seen, degree, items - degree, own_key, m, own + m);
    };
    const auto search = [&]<int N>() {
      for (; m + N <= count; m += N) {
        uint32_t bits[N];
        for (int i = 0; i < N; ++i) bits[i] = draw(own_key, static_cast<uint32_t>(m + i));
        unseen_items<N>(seen, degree, items, bits, own + m);
      }
    };
    if (degree <= kMostCompared && degree < items) compare.operator()<4>(), compare.operator()<1>();
    search.operator()<8>();
    search.operator()<1>();
  }
}

}  // namespace
}  // namespace fastgcl
