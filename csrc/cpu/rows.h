// Kernels that visit rows of a table. Threads take equal spans of the list of rows. Cache misses bound them, so each
// prefetches along that list.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace fastgcl {
namespace {

constexpr int64_t kListAhead = 12;
// Fewer elements than this are not worth waking a thread for.
constexpr int64_t kParallelElements = 1 << 15;

template <typename Visit>
FASTGCL_INLINE void with_type(Table table, Visit visit) {
  table.bfloat16 ? visit(static_cast<BFloat16*>(table.data)) : visit(static_cast<float*>(table.data));
}

void gather(const Table* tables, const float* weights, int64_t terms, const int64_t* rows, int64_t count, int64_t d,
            float* out, int threads) {
  const int64_t ahead = parts(kListAhead, terms);
#pragma omp parallel for num_threads(threads) schedule(static) if (count * d > kParallelElements)
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = rows[i], soon = rows[lesser(i + ahead, count - 1)];
    float* to = out + i * d;
    for (int64_t term = 0; term < terms; ++term) {
      with_type(tables[term], [=, weight = weights[term]](const auto* table) {
        prefetch(table + soon * d, d);
        for (int64_t c = 0; c < d; c += kLanes) {
          const Vec value = weight * load(table + row * d + c, d - c);
          store(to + c, term ? load(to + c, d - c) + value : value, d - c);
        }
      });
    }
  }
}

// Each row belongs to one thread, which takes its additions in the order of the list.
void scatter_add(Table table, const int64_t* rows, int64_t count, int64_t d, const float* values, float weight,
                 int threads) {
  const int owners = count * d > kParallelElements ? threads : 1;
  const PerThread<int64_t> lists(count + 1, owners);
  with_type(table, [&](auto* data) {
#pragma omp parallel for num_threads(owners) schedule(static)
    for (int owner = 0; owner < owners; ++owner) {
      int64_t *own = lists.mine(), size = 0;
      for (int64_t i = 0; i < count; ++i) {
        own[size] = i;
        size +=
            static_cast<int>(static_cast<uint64_t>(static_cast<uint32_t>(rows[i]) * kGolden) * owners >> 32) == owner;
      }
      for (int64_t at = 0; at < size; ++at) {
        const int64_t soon = own[lesser(at + kListAhead, size - 1)];
        prefetch<true>(data + rows[soon] * d, d);
        prefetch(values + soon * d, d);
        auto* to = data + rows[own[at]] * d;
        const float* from = values + own[at] * d;
        for (int64_t c = 0; c < d; c += kLanes)
          store(to + c, load(to + c, d - c) + weight * load(from + c, d - c), d - c);
      }
    }
  });
}

void drop_messages(Table x, int64_t rows, int64_t d, int64_t first_column, const Dropout& dropout, int threads) {
  const uint32_t key = stream_key(dropout.seed, kMessageDropout, 0, dropout.hop);
  with_type(x, [&](auto* data) {
#pragma omp parallel for num_threads(threads) schedule(static) if (rows * d > kParallelElements)
    for (int64_t row = 0; row < rows; ++row) {
      const uint32_t own_key = row_key(key, static_cast<uint32_t>(row));
      for (int64_t c = 0; c < d; c += kLanes) {
        const Bits bits = draw(own_key, (Bits)(lane_numbers() + static_cast<int32_t>(first_column + c)));
        auto* at = data + row * d + c;
        store(at, bits >= dropout.threshold ? load(at, d - c) * dropout.scale : Vec{}, d - c);
      }
    }
  });
}

void candidate_scores(const float* query, Table table, const int64_t* candidates, int64_t batch, int64_t count,
                      int64_t d, float* out, int threads) {
  with_type(table, [=](const auto* data) {
#pragma omp parallel for num_threads(threads) schedule(static) if (batch * count * d > kParallelElements)
    for (int64_t b = 0; b < batch; ++b) {
      for (int64_t at = b * count; at < (b + 1) * count; ++at) {
        prefetch(data + candidates[lesser(at + kListAhead, batch * count - 1)] * d, d);
        out[at] = dot(query + b * d, data + candidates[at] * d, d);
      }
    }
  });
}

}  // namespace
}  // namespace fastgcl
