// The sparse product. Threads take chunks of about equal numbers of edges from the schedule. A row is summed in
// registers, in a fixed order, and finished at once: noise is added, or Adam consumes it.
//
// Fetching the operand's rows bounds it. The schedule puts rows with shared neighbours together, so many fetches hit
// the L2 cache; prefetches run a fixed number of edges ahead, across row ends. Masks and dropout first compact a
// chunk's edges, so the summing loop has no branch and fetches nothing in vain.
#pragma once

#include "adam.h"
#include "kernels.h"
#include "simd.h"

namespace fastgcl {
namespace {

// Tuned on a Skylake Xeon with Yelp2018 at width 64. The schedule's indices are padded by at least kEdgesAhead.
#ifndef AHEAD
#define AHEAD 16
#endif
#ifndef HINT
#define HINT 2
#endif
constexpr int kEdgesAhead = AHEAD;
constexpr int kRowsAhead = 2;
constexpr int kMostVectors = 8;

// The edges of one chunk.
struct Edges {
  const int32_t* target;
  const int64_t* start;
  const int32_t* indices;
  const float* values;
  int64_t pieces;
};

// Sums `Vectors` vectors of columns, of which the last has `last` lanes, over edges [begin, end).
template <typename T, int Vectors, bool Ragged>
void sum_columns(const T* x, int64_t d, const int32_t* indices, const float* values, int64_t begin, int64_t end,
                 int64_t last, float* out) {
  constexpr int kBytes = Vectors * kLanes * sizeof(T);
  Vec total[Vectors] = {};
  for (int64_t edge = begin; edge < end; ++edge) {
    const char* ahead = reinterpret_cast<const char*>(x + indices[edge + kEdgesAhead] * d);
#pragma GCC unroll 16
    for (int at = 0; at < kBytes + (Ragged ? 63 : 0); at += 64) __builtin_prefetch(ahead + at, 0, HINT);
    const T* row = x + indices[edge] * d;
    const Vec value = splat(values[edge]);
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      total[v] += value * (Ragged && v == Vectors - 1 ? load(row + v * kLanes, last) : load(row + v * kLanes));
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) store(out + v * kLanes, total[v]);
}

template <typename T, int Vectors = kMostVectors>
auto pick_sum(int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes) return pick_sum<T, Vectors - 1>(columns);
  }
  return columns % kLanes ? sum_columns<T, Vectors, true> : sum_columns<T, Vectors, false>;
}

class Compactor {
 public:
  Compactor(const Product& p, int threads)
      : p_(p),
        key_(stream_key(p.dropout.seed, kEdgeDropout, 0, p.dropout.hop)),
        target_(p.schedule.most_pieces, threads),
        start_(p.schedule.most_pieces + 1, threads),
        indices_(p.schedule.most_edges + kEdgesAhead + kLanes, threads),
        values_(p.schedule.most_edges + kLanes, threads) {}

  Edges chunk(int64_t number) const {
    const Schedule& s = p_.schedule;
    const int64_t first = s.chunk_start[number], pieces = s.chunk_start[number + 1] - first;
    const Edges all{s.target + first, s.start + first, s.indices, s.values, pieces};
    return p_.needed || p_.live || p_.dropout.threshold ? compact(all) : all;
  }

 private:
  Edges compact(const Edges& all) const {
    int32_t *target = target_.mine(), *indices = indices_.mine();
    int64_t *start = start_.mine(), pieces = 0, count = 0;
    float* values = values_.mine();
    for (int64_t piece = 0; piece < all.pieces; ++piece) {
      const int32_t to = all.target[piece], row = to < 0 ? p_.schedule.slot_row[~to] : to;
      if (p_.needed && !p_.needed[row]) continue;
      target[pieces] = to;
      start[pieces++] = count;
      const int64_t begin = all.start[piece], size = all.start[piece + 1] - begin;
      int64_t kept = keep_live(all.indices + begin, all.values + begin, size, indices + count, values + count);
      if (p_.dropout.threshold) kept = drop(row, indices + count, values + count, kept);
      count += kept;
    }
    start[pieces] = count;
    std::memset(indices + count, 0, kEdgesAhead * sizeof(int32_t));
    return {target, start, indices, values, pieces};
  }

  int64_t keep_live(const int32_t* indices, const float* values, int64_t size, int32_t* to_indices,
                    float* to_values) const {
    const bool* live = p_.live;
    if (!live) {
      std::memcpy(to_indices, indices, size * sizeof(int32_t));
      std::memcpy(to_values, values, size * sizeof(float));
      return size;
    }
    int64_t kept = 0;
    for (int64_t edge = 0; edge < size; ++edge) {
      const int32_t column = indices[edge];
      to_indices[kept] = column;
      to_values[kept] = values[edge];
      kept += live[column];
    }
    return kept;
  }

  int64_t drop(uint32_t row, int32_t* indices, float* values, int64_t size) const {
    const Dropout dropout = p_.dropout;
    int64_t kept = 0;
    for (int64_t first = 0; first < size; first += kLanes) {
      Bits columns;
      std::memcpy(&columns, indices + first, sizeof columns);
      const Bits bits = dropout.transposed ? draw(row_key(key_, columns), row) : draw(row_key(key_, row), columns);
      for (int lane = 0; lane < lesser(kLanes, size - first); ++lane) {
        indices[kept] = columns[lane];
        values[kept] = values[first + lane] * dropout.scale;
        kept += bits[lane] >= dropout.threshold;
      }
    }
    return kept;
  }

  const Product& p_;
  const uint32_t key_;
  const PerThread<int32_t> target_;
  const PerThread<int64_t> start_;
  const PerThread<int32_t> indices_;
  const PerThread<float> values_;
};

// Calls finish(row, sums) for each needed row, and finish.expect(row) a little earlier. `sums` is padded to whole
// vectors. `make_finish` runs once in each thread.
template <typename T, typename MakeFinish>
void for_each_row(const Product& p, int threads, MakeFinish make_finish) {
  constexpr int64_t kPass = kMostVectors * kLanes;
  const Schedule& s = p.schedule;
  const T* x = static_cast<const T*>(p.x.data);
  const int64_t d = p.d, stride = padded(d), final_pass = (d - 1) / kPass * kPass, last = (d - 1) % kLanes + 1;
  const auto sum_whole = pick_sum<T>(kPass), sum_final = pick_sum<T>(d - final_pass);
  const Compactor compactor(p, threads);
  const Buffer<float> slots(s.hub_start[s.hubs] * stride);
  const PerThread<float> row_sums(stride, threads);
  // Neighbouring chunks share operand rows, so a thread takes them in runs.
  const int64_t run = 1 + s.chunks / (16 * threads);
#pragma omp parallel num_threads(threads) if (s.chunks > 1)
  {
    const auto finish = make_finish();
    float* const sums = row_sums.mine();
#pragma omp for schedule(dynamic, run)
    for (int64_t chunk = 0; chunk < s.chunks; ++chunk) {
      const Edges e = compactor.chunk(chunk);
      for (int64_t piece = 0; piece < e.pieces; ++piece) {
        const int32_t to = e.target[piece], soon = e.target[lesser(piece + kRowsAhead, e.pieces - 1)];
        if (soon >= 0) finish.expect(soon);
        float* out = to < 0 ? slots + ~to * stride : sums;
        const int64_t begin = e.start[piece], end = e.start[piece + 1];
        for (int64_t c = 0; c < final_pass; c += kPass) sum_whole(x + c, d, e.indices, e.values, begin, end, 0, out + c);
        sum_final(x + final_pass, d, e.indices, e.values, begin, end, last, out + final_pass);
        if (to >= 0) finish(to, sums);
      }
    }
#pragma omp for schedule(static) nowait
    for (int64_t hub = 0; hub < s.hubs; ++hub) {
      const int64_t first = s.hub_start[hub], row = s.slot_row[first];
      if (p.needed && !p.needed[row]) continue;
      for (int64_t c = 0; c < stride; c += kLanes) {
        Vec total{};
        for (int64_t slot = first; slot < s.hub_start[hub + 1]; ++slot) total += load(slots + slot * stride + c);
        store(sums + c, total);
      }
      finish(row, sums);
    }
  }
}

template <typename MakeFinish>
void for_each_row(const Product& p, int threads, MakeFinish make_finish) {
  if (p.x.bfloat16) return for_each_row<BFloat16>(p, threads, make_finish);
  for_each_row<float>(p, threads, make_finish);
}

// Writes a row's uniform draws and returns their norm.
FASTGCL_INLINE float draw_row(uint32_t key, int64_t width, float* draws) {
  Vec squares{};
  for (int64_t c = 0; c < width; c += kLanes) {
    const Ints columns = lane_numbers() + static_cast<int32_t>(c);
    const Vec r = (__builtin_convertvector((Ints)(draw(key, (Bits)columns) >> 9), Vec) + 0.5f) * 0x1p-23f;
    store(draws + c, r);
    squares += columns < static_cast<int32_t>(width) ? r * r : Vec{};
  }
  return __builtin_sqrtf(sum(squares));
}

template <typename T>
struct WriteViews {
  T* out;
  int64_t views, rows, d;
  Noise noise;
  const uint32_t* keys;
  float* draws;

  void expect(int64_t row) const {
    for (int64_t view = 0; view < views; ++view) prefetch<true>(out + (view * rows + row) * d, d);
  }

  FASTGCL_INLINE void operator()(int64_t row, const float* sums) const {
    for (int64_t view = 0; view < views; ++view) {
      T* to = out + (view * rows + row) * d;
      if (!noise.eps || noise.eps[view] == 0) {
        for (int64_t c = 0; c < d; c += kLanes) store(to + c, load(sums + c), d - c);
        continue;
      }
      const float scale = noise.eps[view] / draw_row(row_key(keys[view], static_cast<uint32_t>(row)), noise.width, draws);
      for (int64_t c = 0; c < d; c += kLanes) {
        const Vec value = load(sums + c), step = load(draws + noise.first_column + c, d - c) * scale;
        const Vec signed_step = (Vec)((Bits)step | ((Bits)value & 0x80000000u));
        store(to + c, value == 0 ? value : value + signed_step, d - c);
      }
    }
  }
};

void product(const Product& p, const Noise& noise, Table out, int64_t views, int64_t rows, int threads) {
  const Buffer<uint32_t> keys(views);
  for (int64_t view = 0; view < views; ++view) {
    keys[view] = stream_key(noise.seed, kNoise, noise.first_view + view, noise.hop);
  }
  const PerThread<float> draws(padded(noise.width), threads);
  const auto write = [&]<typename T>(T* to) {
    for_each_row(p, threads, [&] { return WriteViews<T>{to, views, rows, p.d, noise, keys, draws.mine()}; });
  };
  out.bfloat16 ? write(static_cast<BFloat16*>(out.data)) : write(static_cast<float*>(out.data));
}

struct UpdateRow {
  Adam adam;
  int64_t d;
  const float* extra;
  const bool* has_extra;
  FlushDenormals flush{};

  bool with_extra(int64_t row) const { return extra && (!has_extra || has_extra[row]); }

  void expect(int64_t row) const {
    prefetch<true>(adam.parameter + row * d, d);
    prefetch<true>(adam.mean + row * d, d);
    prefetch<true>(adam.square + row * d, d);
  }

  FASTGCL_INLINE void operator()(int64_t row, float* sums) const {
    if (with_extra(row)) {
      for (int64_t c = 0; c < d; c += kLanes) store(sums + c, load(sums + c) + load(extra + row * d + c, d - c));
    }
    adam_span(adam, row * d, sums, d);
  }
};

// Adam on the gradient `graph @ x + extra`, which is never stored.
void product_adam(const Product& p, const float* extra, const bool* has_extra, const Adam& adam, int threads) {
  for_each_row(p, threads, [&] { return UpdateRow{adam, p.d, extra, has_extra}; });
}

}  // namespace
}  // namespace fastgcl
