// Stands in for csrc/cuda/kernels.cu: the same grids and the same device code, run lane by lane on host memory.
//
// Each lane of a warp has its own stack. It runs until its next shuffle or vote, and then the next lane takes a turn.
// A warp whose lanes do not all reach the same exchange, which is undefined on a GPU, ends the process.
#include <ucontext.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>

namespace {

constexpr int kWarp = 32;
enum Exchange { kEnd, kVote, kShuffle };

struct {
  unsigned x;
} threadIdx;

struct {
  ucontext_t scheduler, lanes[kWarp];
  alignas(64) char stacks[kWarp][1 << 14];
  std::array<uint32_t, kWarp> offered, shared;
  std::array<Exchange, kWarp> reached;
  std::function<void()> body;
} warp;

int lane() { return threadIdx.x % kWarp; }

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "emulated GPU: %s\n", fault);
  std::abort();
}

const auto& exchange(Exchange kind, unsigned mask, uint32_t value) {
  require(mask == 0xffffffffu, "only whole warps are emulated");
  warp.offered[lane()] = value;
  warp.reached[lane()] = kind;
  swapcontext(&warp.lanes[lane()], &warp.scheduler);
  return warp.shared;
}

void run_lane() {
  warp.body();
  warp.reached[lane()] = kEnd;
}

[[gnu::noinline]] void start_lane(int i) {
  getcontext(&warp.lanes[i]);
  warp.lanes[i].uc_stack = {warp.stacks[i], 0, sizeof warp.stacks[i]};
  warp.lanes[i].uc_link = &warp.scheduler;
  makecontext(&warp.lanes[i], run_lane, 0);
  // AddressSanitizer would wipe what it knows of the stack at every switch.
  warp.lanes[i].uc_stack = {};
}

void run_warp(unsigned first_thread) {
  for (int i = 0; i < kWarp; ++i) start_lane(i);
  do {
    for (int i = 0; i < kWarp; ++i) {
      threadIdx.x = first_thread + i;
      swapcontext(&warp.scheduler, &warp.lanes[i]);
      require(warp.reached[i] == warp.reached[0], "the lanes of a warp diverged");
    }
    warp.shared = warp.offered;
  } while (warp.reached[0] != kEnd);
}

unsigned __ballot_sync(unsigned mask, bool condition) {
  const auto& votes = exchange(kVote, mask, condition);
  unsigned bits = 0;
  for (int i = 0; i < kWarp; ++i) bits |= votes[i] << i;
  return bits;
}

bool __any_sync(unsigned mask, bool condition) { return __ballot_sync(mask, condition); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width) {
  const auto& values = exchange(kShuffle, mask, std::bit_cast<uint32_t>(value));
  return std::bit_cast<T>(values[lane() / width * width + source % width]);
}

float __shfl_xor_sync(unsigned mask, float value, int gap) { return __shfl_sync(mask, value, lane() ^ gap, kWarp); }

unsigned __brev(unsigned bits) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (bits >> i & 1) << (31 - i);
  return reversed;
}

int __clz(unsigned bits) { return std::countl_zero(bits); }

float rsqrtf(float x) { return 1 / std::sqrt(x); }

template <typename T>
T __ldcs(const T* place) {
  return *place;
}

}  // namespace

#include "product.h"
#include "sampler.h"

namespace fastgcl::cuda {
namespace {

struct OnHost {
  template <typename Body>
  void operator()(const Body& body, int64_t threads, int tiles, int views) const {
    for (int view = 0; view < views; ++view) {
      for (int tile = 0; tile < tiles; ++tile) {
        for (int64_t block = 0; block * kBlockThreads < threads; ++block) {
          warp.body = [&] { body(block * kBlockThreads + threadIdx.x, tile, view); };
          for (int first = 0; first < kBlockThreads; first += kWarp) run_warp(first);
        }
      }
    }
  }
};

}  // namespace

void product(const Product& job, Queue) { launch_product(job, OnHost{}); }

void sample_negatives(const Sampling& job, Queue) { launch_sampler(job, OnHost{}); }

std::string obstacle(int) { return ""; }

}  // namespace fastgcl::cuda
