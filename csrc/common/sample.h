// Uniform negatives without rejection: draw a rank among the user's unseen items, then find that item.
#pragma once

#include "rng.h"

namespace fastgcl {

// Turns N draws into items. `seen` holds the user's `degree` items in rising order; a user who has every item gets -1.
// The N searches go in step, so that none waits for its own last load.
template <int N>
static FASTGCL_INLINE void unseen_items(const int32_t* seen, int64_t degree, int64_t items, const uint32_t* bits,
                                        int64_t* out) {
  int64_t rank[N], first[N] = {};
  for (int i = 0; i < N; ++i) {
    rank[i] = static_cast<int64_t>((static_cast<uint64_t>(bits[i]) * static_cast<uint64_t>(items - degree)) >> 32);
  }
  // seen[j] - j unseen items come before seen[j]; count the j for which that is at most rank.
  for (int64_t span = degree; span > 1; span -= span / 2) {
    for (int i = 0; i < N; ++i) {
      const int64_t probe = first[i] + span / 2;
      first[i] = seen[probe] - probe <= rank[i] ? probe : first[i];
    }
  }
  for (int i = 0; i < N; ++i) {
    out[i] = degree >= items ? -1 : rank[i] + first[i] + (degree > 0 && seen[first[i]] - first[i] <= rank[i]);
  }
}

}  // namespace fastgcl
