// The sparse product. Threads take spans of the schedule's chunks, which have about equal numbers of edges. A row is
// summed in registers, in a fixed order, and finished at once, with its noise.
//
// Fetching the operand's rows bounds it. The schedule puts rows with shared neighbours together, so many fetches hit
// the L2 cache; prefetches run a fixed number of edges ahead, across row ends.
#pragma once

#include <type_traits>

#include "compactor.h"
#include "kernels.h"
#include "simd.h"
#include "spans.h"

namespace fastgcl {
namespace {

// Tuned with Yelp2018 at width 64: AVX-512 on a Skylake Xeon, and AVX2 in a training step on a Zen 3 EPYC.
constexpr int kEdgesAhead = kLanes == 8 ? 24 : 14;
constexpr int kShortEdgesAhead = 28;  // short rows go by faster
constexpr int kRowsAhead = 2;
// NEON has the registers to sum a row of width 64 in one pass over its edges.
constexpr int kMostVectors = kLanes == 4 ? kRegisters / 2 : 8;
// A result this large would not stay in the cache, and would push the operand out of it.
constexpr int64_t kLeastStreamedBytes = 8 << 20;
static_assert(kEdgesAhead <= kPadding && kShortEdgesAhead <= kPadding);

// Sums `Vectors` vectors of columns, of which the last has `last` lanes, over edges [begin, end).
template <typename T, int Vectors, bool Ragged>
void sum_columns(const T* x, int64_t d, const int32_t* indices, const float* values, int64_t begin, int64_t end,
                 int64_t last, float* out) {
  constexpr int kBytes = Vectors * kLanes * sizeof(T);
  constexpr int kAhead = kBytes > 128 ? kEdgesAhead : kShortEdgesAhead;
  // One load of bfloat16 serves two vectors, as its even and its odd columns, which needs no shuffle until the end.
  constexpr int kPaired = sizeof(T) == 2 ? (Vectors - Ragged) / 2 * 2 : 0;
  Vec total[Vectors] = {};
  for (int64_t edge = begin; edge < end; ++edge) {
    const char* ahead = reinterpret_cast<const char*>(x + indices[edge + kAhead] * d);
#pragma GCC unroll 16
    for (int at = 0; at < kBytes + (Ragged ? 63 : 0); at += 64) __builtin_prefetch(ahead + at);
    const T* row = x + indices[edge] * d;
    const Vec value = splat(values[edge]);
#pragma GCC unroll 8
    for (int v = 0; v < kPaired; v += 2) {
      Bits pairs;
      std::memcpy(&pairs, row + v * kLanes, sizeof pairs);
      total[v] += value * (Vec)(pairs << 16);
      total[v + 1] += value * (Vec)(pairs & 0xffff0000u);
    }
#pragma GCC unroll 16
    for (int v = kPaired; v < Vectors; ++v) {
      total[v] += value * (Ragged && v == Vectors - 1 ? load(row + v * kLanes, last) : load(row + v * kLanes));
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kPaired; v += 2) interleave(total[v], total[v + 1]);
#pragma GCC unroll 16
  for (int v = 0; v < Vectors; ++v) store(out + v * kLanes, total[v]);
}

// One column, as for one user's request. It fits in the cache, so nothing is prefetched. The sum is the one that
// sum_columns gives for this column in a wider operand.
void sum_column(const float* x, int64_t d, const int32_t* indices, const float* values, int64_t begin, int64_t end,
                int64_t, float* out) {
  float total = 0;
  for (int64_t edge = begin; edge < end; ++edge) total += values[edge] * x[indices[edge] * d];
  store(out, Vec{total});
}

template <typename T, int Vectors = kMostVectors>
auto pick_sum(int64_t columns) {
  if constexpr (std::is_same_v<T, float>) {
    if (columns == 1) return sum_column;
  }
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes) return pick_sum<T, Vectors - 1>(columns);
  }
  return columns % kLanes ? sum_columns<T, Vectors, true> : sum_columns<T, Vectors, false>;
}

// Calls finish.begin(row) and then finish(at, sums) for each row of the output mask, and finish.expect(at) a little
// earlier. `at` is where the result keeps the row, and `sums` is padded to whole vectors. `make_finish` runs once in
// each thread.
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
  const auto kept_at = [order = s.order, placed = p.placed_result](int32_t place) {
    return placed ? place : order[place];
  };
  const Spans chunks(s.chunks, threads);
#pragma omp parallel num_threads(threads) if (s.chunks > 1)
  {
    const auto finish = make_finish();
    float* const sums = row_sums.mine();
    chunks.for_each([&](int64_t chunk) {
      const Edges e = compactor.chunk(chunk);
      for (int64_t piece = 0; piece < e.pieces; ++piece) {
        const int32_t to = e.target[piece], soon = e.target[lesser(piece + kRowsAhead, e.pieces - 1)];
        if (soon >= 0) finish.expect(kept_at(soon));
        if (to >= 0) finish.begin(s.order[to]);
        float* out = to < 0 ? slots + ~to * stride : sums;
        const int64_t begin = e.start[piece], end = e.start[piece + 1];
        for (int64_t c = 0; c < final_pass; c += kPass)
          sum_whole(x + c, d, e.indices, e.values, begin, end, 0, out + c);
        sum_final(x + final_pass, d, e.indices, e.values, begin, end, last, out + final_pass);
        if (to >= 0) finish(kept_at(to), sums);
      }
    });
#pragma omp for schedule(static) nowait
    for (int64_t hub = 0; hub < s.hubs; ++hub) {
      const int64_t first = s.hub_start[hub], place = s.slot_place[first], row = s.order[place];
      if (p.output_mask && !p.output_mask[row]) continue;
      finish.begin(row);
      for (int64_t c = 0; c < stride; c += kLanes) {
        Vec total{};
        for (int64_t slot = first; slot < s.hub_start[hub + 1]; ++slot) total += load(slots + slot * stride + c);
        store(sums + c, total);
      }
      finish(kept_at(place), sums);
    }
  }
}

template <typename MakeFinish>
void for_each_row(const Product& p, int threads, MakeFinish make_finish) {
  if (p.x.bfloat16) return for_each_row<BFloat16>(p, threads, make_finish);
  for_each_row<float>(p, threads, make_finish);
}

// Writes a row's uniform draws, times 2^23, and returns their norm.
FASTGCL_INLINE float draw_row(uint32_t key, int64_t width, float* draws) {
  Vec squares{};
  Bits counters = (Bits)lane_numbers() * kGolden + key;  // draw(key, column) is mix of this
  for (int64_t c = 0; c < width; c += kLanes, counters += kLanes * kGolden) {
    Vec r = __builtin_convertvector((Ints)(mix(counters) >> 9), Vec) + 0.5f;
    if (width - c < kLanes) r = lane_numbers() < static_cast<int32_t>(width - c) ? r : Vec{};
    store(draws + c, r);
    squares += r * r;
  }
  return __builtin_sqrtf(sum(squares));
}

template <typename T, bool Streamed>
struct WriteViews {
  T* out;
  int64_t views, rows, d;
  Noise noise;
  const uint32_t* keys;
  float* draws;  // for each view, a row of draws and then their scale

  ~WriteViews() { finish_streaming(); }

  void expect(int64_t row) const {
    for (int64_t view = 0; !Streamed && view < views; ++view) prefetch<true>(out + (view * rows + row) * d, d);
  }

  bool noisy(int64_t view) const { return noise.eps && noise.eps[view] != 0; }
  float* draws_of(int64_t view) const { return draws + view * (padded(noise.width) + kLanes); }

  // Noise does not depend on the sums, so its square root and division run while the row's neighbours arrive.
  FASTGCL_INLINE void begin(int64_t row) const {
    for (int64_t view = 0; view < views; ++view) {
      if (!noisy(view)) continue;
      const float norm = draw_row(row_key(keys[view], static_cast<uint32_t>(row)), noise.width, draws_of(view));
      draws_of(view)[padded(noise.width)] = noise.eps[view] / norm;
    }
  }

  FASTGCL_INLINE static void put(T* to, Vec v, int64_t count) { Streamed ? stream(to, v) : store(to, v, count); }

  FASTGCL_INLINE void operator()(int64_t row, const float* sums) const {
    const int64_t d = this->d;  // a copy, which no store can alias
    for (int64_t view = 0; view < views; ++view) {
      T* to = out + (view * rows + row) * d;
      if (!noisy(view)) {
        for (int64_t c = 0; c < d; c += kLanes) put(to + c, load(sums + c), d - c);
        continue;
      }
      const float *own = draws_of(view) + noise.first_column, scale = draws_of(view)[padded(noise.width)];
      for (int64_t c = 0; c < d; c += kLanes) {
        const Vec value = load(sums + c), step = load(own + c) * scale;
        const Vec signed_step = (Vec)((Bits)step | ((Bits)value & 0x80000000u));
        put(to + c, value == 0 ? value : value + signed_step, d - c);
      }
    }
  }
};

void product(const Product& p, const Noise& noise, Table out, int64_t views, int64_t rows, int threads) {
  const Buffer<uint32_t> keys(views);
  for (int64_t view = 0; view < views; ++view) {
    keys[view] = stream_key(noise.seed, kNoise, noise.first_view + view, noise.hop);
  }
  const PerThread<float> draws(views * (padded(noise.width) + kLanes), threads);
  const auto write = [&]<typename T>(T* to) {
    const int64_t row_bytes = p.d * sizeof(T);
    const bool whole_lines = (reinterpret_cast<uintptr_t>(to) | row_bytes) % 64 == 0;
    if (whole_lines && rows * row_bytes >= kLeastStreamedBytes) {
      for_each_row(p, threads, [&] { return WriteViews<T, true>{to, views, rows, p.d, noise, keys, draws.mine()}; });
    } else {
      for_each_row(p, threads, [&] { return WriteViews<T, false>{to, views, rows, p.d, noise, keys, draws.mine()}; });
    }
  };
  out.bfloat16 ? write(static_cast<BFloat16*>(out.data)) : write(static_cast<float*>(out.data));
}

}  // namespace
}  // namespace fastgcl
