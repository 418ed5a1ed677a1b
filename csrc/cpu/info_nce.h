// InfoNCE with its gradients, in three matrix products, which bound it.
//
// Anchors go by in strips, and only one strip of the logits exists at a time. Threads share a strip by blocks
// of columns. Each block is exponentiated against its own row maxima, which is safe at any temperature; the blocks
// are then rescaled and added in order, so the thread count does not change the result.
#pragma once

#include "kernels.h"
#include "simd.h"
#include "tile.h"

namespace fastgcl {
namespace {

class Contrast {
 public:
  // `rows` lists the `count` anchors that take part.
  Contrast(const InfoNce& p, const int64_t* rows, int64_t count, int threads)
      : p_(p),
        rows_(rows),
        count_(count),
        others_(p.weights ? p.others : count),
        normalized_(!p.weights || p.positives),
        width_(padded(p.d)),
        strips_(parts(count, kStrip)),
        panels_(parts(others_, kPanel)),
        blocks_(lesser(panels_, count_blocks(others_))),
        stride_(parts(panels_, blocks_) * kPanel + kSkew),
        scale_(1.4426950408889634 / p.temperature),
        a_(strips_ * kStrip * width_),
        b_(panels_ * kPanel * width_),
        b_transposed_(panels_ * kPanel * p.d),
        to_b_(p.to_a ? panels_ * kPanel * width_ : 0),
        to_a_parts_(p.to_a ? blocks_ * kStrip * width_ : 0),
        weights_(blocks_ * kStrip * stride_),
        peaks_(kStrip * padded(blocks_)),
        sums_(kStrip * padded(blocks_)),
        shares_(kStrip * padded(blocks_)),
        own_cosines_(kStrip),
        norms_a_(count),
        norms_b_(others_),
        losses_(count),
        scratch_(kStrip * width_, threads) {}

  // Called by every thread of a parallel region. A static schedule keeps each block with one thread throughout.
  void run() const {
    const FlushDenormals flush;
#pragma omp for schedule(static) nowait
    for (int64_t i = 0; i < strips_ * kStrip; ++i)
      normalize(i < count_ ? p_.a + rows_[i] * p_.d : nullptr, i, a_, norms_a_);
#pragma omp for schedule(static)
    for (int64_t block = 0; block < blocks_; ++block) load_block(block);
    for (int64_t first = 0; first < count_; first += kStrip) {
#pragma omp for schedule(static)
      for (int64_t block = 0; block < blocks_; ++block) exponentiate(first, block);
#pragma omp for schedule(static)
      for (int64_t r = 0; r < lesser(kStrip, count_ - first); ++r) finish_anchor(first, r);
      if (!p_.to_a) continue;
#pragma omp for schedule(static) nowait
      for (int64_t block = 0; block < blocks_; ++block) push_to_block(first, block);
    }
    if (!p_.to_a) return;
#pragma omp for schedule(static) nowait
    for (int64_t block = 0; block < blocks_; ++block) finish_block(block);
  }

  double loss() const {
    double total = 0;
    for (int64_t i = 0; i < count_; ++i) total += weight_of(i) * losses_[i];
    return total / divisor();
  }

 private:
  // A narrow block's operands stay in L1 and a thread's share of a strip in L2, on a Skylake Xeon at width 64.
  static constexpr int64_t kStrip = 96, kNarrowBlock = 128;
  // Once there are blocks for many threads, they widen, since each adds to the cost of joining. Tuned on a Zen 3.
  static constexpr int64_t kEnoughBlocks = 32, kWideBlock = 512;
  // Blocks are of about equal width and come in fours, so that two or four threads finish a strip together.
  static constexpr int64_t kBlocksTogether = 4;
  // A cache line between a block's rows keeps a column from falling into a few sets of the cache.
  static constexpr int64_t kSkew = 16;
  static constexpr float kLeastNorm = 1e-12f;

  static int64_t count_blocks(int64_t columns) {
    const int64_t narrow = lesser(kEnoughBlocks, parts(columns, kNarrowBlock)), wide = parts(columns, kWideBlock);
    return parts(narrow > wide ? narrow : wide, kBlocksTogether) * kBlocksTogether;
  }

  // A block is whole panels. Only the last one has padding.
  int64_t start(int64_t block) const { return panels_ * block / blocks_ * kPanel; }
  int64_t columns_of(int64_t block) const { return lesser(others_, start(block + 1)) - start(block); }

  int64_t row_of_column(int64_t j) const { return p_.weights ? j : rows_[j]; }
  // The column of an anchor's positive, or -1.
  int64_t positive_of(int64_t i) const { return !p_.weights ? i : p_.positives ? p_.positives[rows_[i]] : -1; }
  float weight_of(int64_t i) const { return p_.weights ? p_.weights[rows_[i]] : 1; }
  double divisor() const { return p_.weights ? 1 : count_; }

  // A null row is padding.
  void normalize(const float* row, int64_t i, float* units, float* norms) const {
    float* unit = units + i * width_;
    if (!row) return static_cast<void>(std::memset(unit, 0, width_ * sizeof(float)));
    const float norm = norms[i] = normalized_ ? __builtin_sqrtf(dot(row, row, p_.d)) : 1;
    const float inverse = 1 / (norm < kLeastNorm ? kLeastNorm : norm);
    for (int64_t c = 0; c < p_.d; c += kLanes) store(unit + c, load(row + c, p_.d - c) * inverse);
  }

  void load_block(int64_t block) const {
    const int64_t left = start(block), right = start(block + 1);
    for (int64_t j = left; j < right; ++j) {
      normalize(j < others_ ? p_.b + row_of_column(j) * p_.d : nullptr, j, b_, norms_b_);
      float* column = b_transposed_ + j / kPanel * kPanel * p_.d + j % kPanel;
      for (int64_t c = 0; c < p_.d; ++c) column[c * kPanel] = b_[j * width_ + c];
    }
    if (p_.to_a) std::memset(to_b_ + left * width_, 0, (right - left) * width_ * sizeof(float));
  }

  // The strip's rows, rounded up to whole tiles.
  int64_t strip_rows(int64_t first) const { return lesser(kStrip, parts(count_ - first, kTileRows) * kTileRows); }

  void exponentiate(int64_t first, int64_t block) const {
    const int64_t rows = strip_rows(first), left = start(block), columns = columns_of(block);
    float* weights = weights_ + block * kStrip * stride_;
    for (int64_t c = 0; c < columns; c += kPanel) {
      multiply<false>({a_ + first * width_, width_, 1}, b_transposed_ + (left + c) * p_.d, kPanel, rows, p_.d, kPanel,
                      weights + c, stride_);
    }
    float peaks[kStrip];
    for (int64_t r = 0; r < rows; ++r) {
      float* row = weights + r * stride_;
      for (int64_t c = columns; c < padded(columns); ++c) row[c] = -kInfinity;
      const int64_t own = first + r < count_ ? positive_of(first + r) - left : -1;
      if (own >= 0 && own < columns) own_cosines_[r] = row[own];
      Vec peak = load(row);
      for (int64_t c = kLanes; c < columns; c += kLanes) peak = greater(peak, load(row + c));
      peaks[r] = largest(peak);
    }
    const float scale = scale_;
    for (int64_t r = 0; r < rows; ++r) {
      float* row = weights + r * stride_;
      const float peak = peaks[r];
      Vec total{};
#pragma GCC unroll 4
      for (int64_t c = 0; c < columns; c += kLanes) {
        const Vec weight = power_of_two((load(row + c) - peak) * scale);
        store(row + c, weight);
        total += weight;
      }
      sums_[block * kStrip + r] = sum(total);
    }
    std::memcpy(peaks_ + block * kStrip, peaks, rows * sizeof(float));
    if (!p_.to_a) return;
    multiply<false>({weights, stride_, 1}, b_ + left * width_, width_, rows, columns, width_,
                    to_a_parts_ + block * kStrip * width_, width_);
  }

  // Joins the blocks of one anchor. A block's share turns its weights into softmax probabilities.
  void finish_anchor(int64_t first, int64_t r) const {
    const int64_t i = first + r;
    float* shares = shares_ + r * padded(blocks_);
    float peak = -kInfinity;
    for (int64_t block = 0; block < blocks_; ++block) {
      shares[block] = peaks_[block * kStrip + r];
      if (shares[block] > peak) peak = shares[block];
    }
    for (int64_t block = 0; block < blocks_; block += kLanes) {
      store(shares + block, power_of_two((load(shares + block, blocks_ - block) - peak) * scale_));
    }
    double total = 0;
    for (int64_t block = 0; block < blocks_; ++block) total += shares[block] * sums_[block * kStrip + r];
    const int64_t own = positive_of(i);
    losses_[i] = (static_cast<double>(peak) - (own < 0 ? 0 : own_cosines_[r])) / p_.temperature + __builtin_log(total);
    if (!p_.to_a) return;
    const float inverse = 1 / total;
    for (int64_t block = 0; block < blocks_; ++block) shares[block] *= inverse;
    float* expected = scratch_.mine();
    for (int64_t c = 0; c < width_; c += kLanes) {
      Vec mean{};
      for (int64_t block = 0; block < blocks_; ++block) {
        mean += shares[block] * load(to_a_parts_ + (block * kStrip + r) * width_ + c);
      }
      store(expected + c, own < 0 ? mean : mean - load(b_ + own * width_ + c));
    }
    write_gradient(expected, weight_of(i), a_ + i * width_, norms_a_[i], p_.to_a + rows_[i] * p_.d);
  }

  void push_to_block(int64_t first, int64_t block) const {
    const int64_t rows = lesser(kStrip, count_ - first);
    float* scaled = scratch_.mine();
    for (int64_t r = 0; r < rows; ++r) {
      const float share = shares_[r * padded(blocks_) + block] * weight_of(first + r);
      for (int64_t c = 0; c < width_; c += kLanes) {
        store(scaled + r * width_ + c, share * load(a_ + (first + r) * width_ + c));
      }
    }
    const int64_t columns = parts(columns_of(block), 4) * 4;
    multiply<true>({weights_ + block * kStrip * stride_, 1, stride_}, scaled, width_, columns, rows, width_,
                   to_b_ + start(block) * width_, width_);
  }

  void finish_block(int64_t block) const {
    const int64_t left = start(block), right = left + columns_of(block);
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t own = positive_of(i);
      if (own < left || own >= right) continue;
      float* slope = to_b_ + own * width_;
      for (int64_t c = 0; c < width_; c += kLanes)
        store(slope + c, load(slope + c) - weight_of(i) * load(a_ + i * width_ + c));
    }
    for (int64_t j = left; j < right; ++j) {
      write_gradient(to_b_ + j * width_, 1, b_ + j * width_, norms_b_[j], p_.to_b + row_of_column(j) * p_.d);
    }
  }

  // A unit row's slope is its softmax-weighted partners less its own partners; take it back through the norm.
  void write_gradient(const float* slope, float weight, const float* unit, float norm, float* out) const {
    const float along = !normalized_ || norm < kLeastNorm ? 0 : dot(slope, unit, width_);
    const float scale = weight / (p_.temperature * divisor() * (norm < kLeastNorm ? kLeastNorm : norm));
    for (int64_t c = 0; c < p_.d; c += kLanes) {
      store(out + c, (load(slope + c) - along * load(unit + c)) * scale, p_.d - c);
    }
  }

  const InfoNce& p_;
  const int64_t* rows_;
  const int64_t count_, others_;
  const bool normalized_;
  const int64_t width_, strips_, panels_, blocks_, stride_;
  const float scale_;  // from cosines to powers of two
  const Buffer<float> a_, b_, b_transposed_, to_b_, to_a_parts_, weights_, peaks_, sums_, shares_, own_cosines_;
  const Buffer<float> norms_a_, norms_b_;
  const Buffer<double> losses_;
  const PerThread<float> scratch_;
};

double info_nce(const InfoNce& p, int threads) {
  const Buffer<int64_t> rows(p.rows);
  int64_t count = 0;
  for (int64_t i = 0; i < p.rows; ++i) {
    if (p.weights ? p.weights[i] != 0 : !p.mask || p.mask[i]) {
      rows[count++] = i;
    } else if (p.to_a) {
      std::memset(p.to_a + i * p.d, 0, p.d * sizeof(float));
      if (!p.weights) std::memset(p.to_b + i * p.d, 0, p.d * sizeof(float));
    }
  }
  if (count == 0) {
    if (p.weights) std::memset(p.to_b, 0, p.others * p.d * sizeof(float));
    return 0;
  }
  const Contrast contrast(p, rows, count, threads);
#pragma omp parallel num_threads(threads) if (count > 128 || p.others > 1024)
  contrast.run();
  return contrast.loss();
}

}  // namespace
}  // namespace fastgcl
