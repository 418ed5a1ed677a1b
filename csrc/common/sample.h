// Uniform negatives without rejection: draw a rank among the user's unseen items, then find that item.
#pragma once

#include "rng.h"

namespace fastgcl {

// `seen` holds the user's `degree` items in rising order. Returns -1 if the user has every item.
static FASTGCL_INLINE int64_t unseen_item(const int32_t* seen, int64_t degree, int64_t items, uint32_t bits) {
  if (degree >= items) return -1;
  const int64_t rank =
      static_cast<int64_t>((static_cast<uint64_t>(bits) * static_cast<uint64_t>(items - degree)) >> 32);
  if (degree == 0) return rank;
  // seen[j] - j unseen items come before seen[j]; count the j for which that is at most rank.
  int64_t first = 0;
  for (int64_t span = degree; span > 1; span -= span / 2) {
    const int64_t probe = first + span / 2;
    first = seen[probe] - probe <= rank ? probe : first;
  }
  return rank + first + (seen[first] - first <= rank);
}

}  // namespace fastgcl
