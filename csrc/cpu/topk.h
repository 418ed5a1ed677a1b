// Top-k by inner product. A task scores one panel of users, one per vector lane, against a range of items, and
// compares the scores with each user's k-th best while they are still in registers. The matrix product bounds it.
// With too few users for a panel, scores are plain dot products, and reading the items bounds it.
#pragma once

#include "kernels.h"
#include "simd.h"
#include "tile.h"

namespace fastgcl {
namespace {

struct Scored {
  float score;
  int32_t item;
};

// One user's best k so far, in a heap with the worst on top. Items must be offered in rising order.
struct Best {
  Scored* heap;
  int64_t k;
  const int32_t *skip, *skip_end;

  static bool worse(Scored a, Scored b) { return (a.score < b.score) | ((a.score == b.score) & (a.item > b.item)); }

  float bar() const { return heap[0].score; }

  void offer(float score, int32_t item) {
    if (!(score > bar())) return;
    while (skip != skip_end && *skip < item) ++skip;
    if (skip == skip_end || *skip != item) replace_worst({score, item});
  }

  void replace_worst(Scored entry) {
    int64_t at = 0;
    for (int64_t child = 1; child < k; at = child, child = 2 * at + 1) {
      child += child + 1 < k && worse(heap[child + 1], heap[child]);
      if (!worse(heap[child], entry)) break;
      heap[at] = heap[child];
    }
    heap[at] = entry;
  }

  void absorb(const Scored* other) {
    for (int64_t i = 0; i < k; ++i) {
      if (worse(heap[0], other[i])) replace_worst(other[i]);
    }
  }

  void drain(float* scores, int64_t* items) {
    while (k > 0) {
      --k;
      scores[k] = heap[0].score;
      items[k] = heap[0].item;
      replace_worst(heap[k]);
    }
  }
};

inline Best start_user(const TopK& p, int64_t user, Scored* heap) {
  for (int64_t i = 0; i < p.k; ++i) heap[i] = {-kInfinity, -1};
  if (!p.indptr) return {heap, p.k, nullptr, nullptr};
  const int64_t row = p.rows ? p.rows[user] : user;
  return {heap, p.k, p.indices + p.indptr[row], p.indices + p.indptr[row + 1]};
}

template <int Rows>
FASTGCL_INLINE void scan_tile(const TopK& p, const float* panel, int64_t item, float* bars, Best* best) {
  alignas(64) float scores[Rows][kPanel];
  uint64_t passed[Rows] = {};
  tile<Rows, kTileVectors>({p.items + item * p.d, p.d, 1}, panel, kPanel, p.d, [&](int r, int v, Vec score) {
    store(scores[r] + v * kLanes, score);
    passed[r] |= static_cast<uint64_t>(above(score, load(bars + v * kLanes))) << (v * kLanes);
  });
  for (int r = 0; r < Rows; ++r) {
    for (uint64_t lanes = passed[r]; lanes; lanes &= lanes - 1) {
      const int lane = __builtin_ctzll(lanes);
      best[lane].offer(scores[r][lane], item + r);
      bars[lane] = best[lane].bar();
    }
  }
}

void scan_panel(const TopK& p, int64_t first_user, int64_t users, int64_t begin, int64_t end, float* panel,
                Best* best) {
  alignas(64) float bars[kPanel];
  for (int64_t lane = 0; lane < kPanel; ++lane) {
    bars[lane] = lane < users ? -kInfinity : kInfinity;
    for (int64_t c = 0; c < p.d; ++c)
      panel[c * kPanel + lane] = lane < users ? p.users[(first_user + lane) * p.d + c] : 0;
  }
  int64_t item = begin;
  for (; item + kTileRows <= end; item += kTileRows) {
    prefetch(p.items + (item + 2 * kTileRows) * p.d, kTileRows * p.d);
    scan_tile<kTileRows>(p, panel, item, bars, best);
  }
  for (; item < end; ++item) scan_tile<1>(p, panel, item, bars, best);
}

void scan_few(const TopK& p, int64_t users, int64_t begin, int64_t end, Best* best) {
  const int64_t d = p.d;
  for (int64_t item = begin; item < end; ++item) {
    const float* row = p.items + item * d;
    prefetch(row + 16 * d, d);
    for (int64_t user = 0; user < users; ++user) best[user].offer(dot(p.users + user * d, row, d), item);
  }
}

void topk(const TopK& p, int threads) {
  const int64_t panels = parts(p.user_count, kPanel), lanes = lesser(kPanel, p.user_count);
  // With few panels, the threads share out the items too, and each range keeps heaps of its own.
  const int64_t ranges = panels >= threads ? 1 : lesser(parts(threads, panels), parts(p.item_count, 1024));
  const int64_t tasks = panels * ranges, range = parts(p.item_count, ranges), each = lanes * p.k;
  const PerThread<float> packed(p.d * kPanel, threads);
  const PerThread<Scored> own_heaps(ranges == 1 ? each : 0, threads);
  const Buffer<Scored> shared_heaps(ranges == 1 ? 0 : tasks * each);
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (tasks > 1)
  for (int64_t task = 0; task < tasks; ++task) {
    const int64_t first = task / ranges * kPanel, users = lesser(kPanel, p.user_count - first);
    const int64_t begin = task % ranges * range, end = lesser(begin + range, p.item_count);
    Scored* heaps = ranges == 1 ? own_heaps.mine() : shared_heaps + task * each;
    Best best[kPanel];
    for (int64_t lane = 0; lane < users; ++lane) best[lane] = start_user(p, first + lane, heaps + lane * p.k);
    if (p.user_count < 4) {
      scan_few(p, users, begin, end, best);
    } else {
      scan_panel(p, first, users, begin, end, packed.mine(), best);
    }
    for (int64_t lane = 0; ranges == 1 && lane < users; ++lane) {
      best[lane].drain(p.scores + (first + lane) * p.k, p.best + (first + lane) * p.k);
    }
  }
  for (int64_t user = 0; ranges > 1 && user < p.user_count; ++user) {
    Best best{shared_heaps + user / kPanel * ranges * each + user % kPanel * p.k, p.k, nullptr, nullptr};
    for (int64_t other = 1; other < ranges; ++other) best.absorb(best.heap + other * each);
    best.drain(p.scores + user * p.k, p.best + user * p.k);
  }
}

}  // namespace
}  // namespace fastgcl
