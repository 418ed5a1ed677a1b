// A lane's neighbouring columns, moved in one access. A bfloat16 is held as its bits.
#pragma once

#include <cstring>

#include "lanes.h"

namespace fastgcl::cuda {

using Bfloat16 = uint16_t;

template <typename T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T at[kSize];
};

FASTGCL_LANE float widen(float x) { return x; }

FASTGCL_LANE float widen(Bfloat16 x) {
  const uint32_t bits = static_cast<uint32_t>(x) << 16;
  float wide;
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}

// To nearest, ties to even. Rounding could carry a NaN's bits over into zero.
FASTGCL_LANE Bfloat16 narrow(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return static_cast<Bfloat16>(x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

template <int kSize>
FASTGCL_LANE void store(const Pack<float, kSize>& pack, void* table, bool bfloat16, int64_t offset) {
  if (bfloat16) {
    Pack<Bfloat16, kSize> narrowed;
    FASTGCL_UNROLL
    for (int i = 0; i < kSize; ++i) narrowed.at[i] = narrow(pack.at[i]);
    *reinterpret_cast<Pack<Bfloat16, kSize>*>(static_cast<Bfloat16*>(table) + offset) = narrowed;
  } else {
    *reinterpret_cast<Pack<float, kSize>*>(static_cast<float*>(table) + offset) = pack;
  }
}

}  // namespace fastgcl::cuda
