#include "pairs.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace fastgcl {

// Tuned on an Ice Lake Xeon with 15 million pairs. More buckets miss the TLB.
constexpr int64_t kBucketPairs = 1 << 15, kMostBuckets = 1 << 11;
constexpr int kDigitBits = 11;

// Sorts keys that differ only in their lowest `bits`. Returns them, in `keys` or in `spare`.
static std::span<uint64_t> sort_by_digits(std::span<uint64_t> keys, std::span<uint64_t> spare, int bits) {
  for (int shift = 0; shift < bits; shift += kDigitBits, std::swap(keys, spare)) {
    const auto digit = [=](uint64_t key) { return key >> shift & ((1 << kDigitBits) - 1); };
    uint32_t next[1 << kDigitBits] = {};
    for (const uint64_t key : keys) ++next[digit(key)];
    std::exclusive_scan(std::begin(next), std::end(next), next, 0u);
    for (const uint64_t key : keys) spare[next[digit(key)]++] = key;
  }
  return keys;
}

void compress_pairs(const Pairs& p, int64_t* indptr, int32_t* indices, uint64_t* scratch, int threads) {
  if (p.count < kBucketPairs) threads = 1;
  const int column_bits = std::bit_width<uint64_t>(p.column_count);
  const int row_bits =
      std::bit_width<uint64_t>(p.row_count / std::clamp<int64_t>(p.count / kBucketPairs, 1, kMostBuckets));
  const int64_t buckets = (p.row_count >> row_bits) + 1;
  // Calls visit(key, place) for each pair, where `place` is one number for each bucket and each thread's share of the
  // pairs.
  std::vector<int64_t> places(threads * buckets), start(buckets + 1);
  const auto deal = [&](auto visit) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int share = 0; share < threads; ++share) {
      const Pairs own = p;  // a copy, which no store can alias
      int64_t* place = &places[share * buckets];
      for (int64_t i = own.count * share / threads, end = own.count * (share + 1) / threads; i < end; ++i) {
        visit(static_cast<uint64_t>(own.rows[i]) << column_bits | own.columns[i],
              place[int64_t{own.rows[i]} >> row_bits]);
      }
    }
  };
  deal([](uint64_t, int64_t& size) { ++size; });
  int64_t largest = 0;
  for (int64_t bucket = 0, total = 0; bucket < buckets; start[++bucket] = total) {
    for (int share = 0; share < threads; ++share) total += std::exchange(places[share * buckets + bucket], total);
    largest = std::max(largest, total - start[bucket]);
  }
  deal([=](uint64_t key, int64_t& place) { scratch[place++] = key; });

  std::vector<int64_t> kept(buckets);
  const auto spares = std::make_unique_for_overwrite<uint64_t[]>(threads * largest);
  std::atomic<int64_t> next = 0;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int share = 0; share < threads; ++share) {
    for (int64_t bucket; (bucket = next++) < buckets;) {
      const size_t size = start[bucket + 1] - start[bucket];
      int32_t* to = indices + start[bucket];
      uint64_t last = ~uint64_t{0};
      for (const uint64_t key : sort_by_digits({scratch + start[bucket], size}, {spares.get() + share * largest, size},
                                               row_bits + column_bits)) {
        if (std::exchange(last, key) == key) continue;
        *to++ = key & ((uint64_t{1} << column_bits) - 1);
        ++indptr[(key >> column_bits) + 1];
      }
      kept[bucket] = to - indices - start[bucket];
    }
  }
  // Close the gaps that repeated pairs have left.
  for (int64_t bucket = 0, total = 0; bucket < buckets; total += kept[bucket++]) {
    if (total < start[bucket])
      std::copy(indices + start[bucket], indices + start[bucket] + kept[bucket], indices + total);
  }
  std::partial_sum(indptr, indptr + p.row_count + 1, indptr);
}

}  // namespace fastgcl
