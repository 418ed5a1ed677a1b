// How the lanes of a warp work together. A group is kLanes neighbouring lanes. Every lane of a warp must reach each of
// these calls, whether or not its group has work.
#pragma once

#include <cstdint>

// The tests build the kernels for the host too, and supply CUDA's intrinsics themselves.
#ifdef __CUDACC__
#define FASTGCL_LANE __device__ __forceinline__
#define FASTGCL_UNROLL _Pragma("unroll")
#else
#define FASTGCL_LANE inline
#define FASTGCL_UNROLL
#endif

namespace fastgcl::cuda {

constexpr int kBlockThreads = 128;
constexpr unsigned kWholeWarp = 0xffffffffu;

FASTGCL_LANE bool any_in_warp(bool condition) { return __any_sync(kWholeWarp, condition); }

// One bit for each lane of the caller's group. Its first lane has the highest bit.
template <int kLanes>
FASTGCL_LANE uint32_t group_votes(bool condition) {
  const uint32_t warp = __brev(__ballot_sync(kWholeWarp, condition));
  return (warp << (threadIdx.x % 32 / kLanes * kLanes)) & (kWholeWarp << (32 - kLanes));
}

template <int kLanes, typename T>
FASTGCL_LANE T from_lane(T value, int lane) {
  return __shfl_sync(kWholeWarp, value, lane, kLanes);
}

template <int kLanes>
FASTGCL_LANE float group_sum(float value) {
  FASTGCL_UNROLL
  for (int gap = kLanes / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(kWholeWarp, value, gap);
  return value;
}

}  // namespace fastgcl::cuda
