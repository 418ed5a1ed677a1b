// Adam in one pass. Threads take equal spans; memory bandwidth bounds it.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace fastgcl {
namespace {

void adam(const Adam& given, const float* gradient, int64_t size, int threads) {
  constexpr int64_t kSpan = 1 << 14;
#pragma omp parallel for num_threads(threads) schedule(static) if (size > kSpan)
  for (int64_t first = 0; first < size; first += kSpan) {
    const FlushDenormals flush;
    const Adam a = given;  // a copy, which no store can alias
    for (int64_t at = first, end = lesser(first + kSpan, size); at < end; at += kLanes) {
      const int64_t left = end - at;
      const Vec g = load(gradient + at, left);
      const Vec mean = load(a.mean + at, left) * a.beta1 + g * a.rest1;
      const Vec square = load(a.square + at, left) * a.beta2 + g * g * a.rest2;
      const Vec change = a.step_size * mean / (root(square) * a.root_scale + a.eps);
      store(a.mean + at, mean, left);
      store(a.square + at, square, left);
      store(a.parameter + at, load(a.parameter + at, left) - change, left);
    }
  }
}

}  // namespace
}  // namespace fastgcl
