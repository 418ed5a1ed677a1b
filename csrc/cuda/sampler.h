// Uniform negatives. Each thread makes one draw and bisects its user's items, so the latency of loads bounds the speed.
#pragma once

#include "../common/sample.h"
#include "lanes.h"
#include "launch.h"

namespace fastgcl::cuda {

struct SamplerLane : Sampling {
  FASTGCL_LANE void operator()(int64_t thread, int, int) const {
    if (thread >= samples * count) return;
    const int64_t sample = thread / count, user = users[sample], start = indptr[user];
    const uint32_t key = row_key(stream_key(*seed, kNegatives, 0, 0), static_cast<uint32_t>(sample));
    const uint32_t bits = draw(key, static_cast<uint32_t>(thread - sample * count));
    unseen_items<1>(indices + start, indptr[user + 1] - start, items, &bits, out + thread);
  }
};

template <typename Launch>
void launch_sampler(const Sampling& job, Launch launch) {
  launch(SamplerLane{job}, job.samples * job.count, 1, 1);
}

}  // namespace fastgcl::cuda
