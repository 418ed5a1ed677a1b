// Runs the lanes' code on a GPU.
#include <cuda_runtime.h>

#include <stdexcept>

#include "product.h"
#include "sampler.h"

namespace fastgcl::cuda {
namespace {

// Without a least number of blocks, nvcc spills registers to fit more of them on a multiprocessor.
template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, 4) run_lanes(const __grid_constant__ Body body) {
  body(static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x, blockIdx.y, blockIdx.z);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  // The runtime would report it again after the next launch.
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
}

struct OnDevice {
  Queue queue;

  template <typename Body>
  void operator()(const Body& body, int64_t threads, int tiles, int views) const {
    if (!threads || !tiles) return;
    const dim3 grid(static_cast<unsigned>((threads + kBlockThreads - 1) / kBlockThreads), tiles, views);
    check(cudaSetDevice(queue.device));
    run_lanes<<<grid, kBlockThreads, 0, reinterpret_cast<cudaStream_t>(queue.stream)>>>(body);
    check(cudaGetLastError());
  }
};

}  // namespace

void product(const Product& job, Queue queue) { launch_product(job, OnDevice{queue}); }

void sample_negatives(const Sampling& job, Queue queue) { launch_sampler(job, OnDevice{queue}); }

std::string obstacle(int device) {
  try {
    cudaFuncAttributes attributes;
    check(cudaSetDevice(device));
    check(cudaFuncGetAttributes(&attributes, run_lanes<SamplerLane>));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace fastgcl::cuda
