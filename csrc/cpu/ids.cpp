#include "ids.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

namespace fastgcl {

// A look-up misses the cache three times: at the slot, the offset and the text. A group takes each miss together,
// on a guess that needs no branch and is nearly always right.
void Dictionary::encode(const int32_t* ends, const char* cells, int64_t count, int32_t* codes) {
  constexpr int64_t kGroup = 128;
  for (int64_t first = 0; first < count; first += kGroup, ends += kGroup, codes += kGroup) {
    const int64_t size = std::min(kGroup, count - first);
    const auto cell = [&](int64_t i) { return std::string_view(cells + ends[i], ends[i + 1] - ends[i]); };
    if (2 * (offsets.size() + kGroup) > slots_.size()) grow();
    uint32_t hashes[kGroup];
    for (int64_t i = 0; i < size; ++i) {
      hashes[i] = static_cast<uint32_t>(std::hash<std::string_view>{}(cell(i)));
      __builtin_prefetch(&slot(hashes[i]));
      __builtin_prefetch(&slot(hashes[i] + 3));
    }
    for (int64_t i = 0; i < size; ++i) {
      int32_t guess = 0;
      for (uint32_t step = 0; step < 4; ++step) {
        const Slot near = slot(hashes[i] + step);
        guess = std::max(guess, near.code & -(near.hash == hashes[i]));
      }
      __builtin_prefetch(&offsets[codes[i] = guess]);
    }
    for (int64_t i = 0; i < size; ++i) {
      __builtin_prefetch(text.data() + offsets[codes[i]]);
      __builtin_prefetch(text.data() + offsets[codes[i]] + cell(i).size());
    }
    for (int64_t i = 0; i < size; ++i) {
      if (codes[i] == 0 || cell(i) != text_of(codes[i])) codes[i] = code_of(cell(i), hashes[i]);
    }
  }
}

int32_t Dictionary::code_of(std::string_view cell, uint32_t hash) {
  uint32_t at = hash;
  for (; slot(at).code >= 0; ++at) {
    if (slot(at).hash == hash && cell == text_of(slot(at).code)) return slot(at).code;
  }
  if (offsets.size() > std::numeric_limits<int32_t>::max()) throw std::length_error("there are over 2^31 ids");
  slot(at) = {hash, static_cast<int32_t>(offsets.size() - 1)};
  text.append(cell);
  offsets.push_back(text.size());
  return slot(at).code;
}

void Dictionary::grow() {
  for (const Slot& old : std::exchange(slots_, Large<Slot>(2 * slots_.size()))) {
    if (old.code < 0) continue;
    uint32_t at = old.hash;
    while (slot(at).code >= 0) ++at;
    slot(at) = old;
  }
}

// Sorts by length, then each run of ties by its next eight bytes, so that no comparison reads the text.
void order_ids(const int64_t* offsets, const char* text, int64_t count, int64_t* order) {
  struct Entry {
    uint64_t key;
    int64_t id;
  };
  struct Run {
    Entry *first, *last;
    int64_t sorted_bytes;
  };
  Large<Entry> entries(count);
  std::vector<Run> ties;
  const auto length = [&](int64_t id) { return offsets[id + 1] - offsets[id]; };
  const auto sort = [&](Entry* first, Entry* last, int64_t sorted_bytes) {
    if (!std::ranges::is_sorted(first, last, {}, &Entry::key)) std::ranges::sort(first, last, {}, &Entry::key);
    for (Entry* end; first < last; first = end) {
      end = std::find_if(first, last, [&](const Entry& e) { return e.key != first->key; });
      if (end - first > 1 && sorted_bytes < length(first->id)) ties.push_back({first, end, sorted_bytes});
    }
  };
  for (int64_t id = 0; id < count; ++id) entries[id] = {static_cast<uint64_t>(length(id)), id};
  sort(entries.data(), entries.data() + count, 0);
  while (!ties.empty()) {
    const auto [first, last, done] = ties.back();
    ties.pop_back();
    const int64_t end = std::min(done + 8, length(first->id));
    for (Entry* e = first; e < last; ++e) {
      uint64_t key = 0;
      for (int64_t at = done; at < end; ++at) key = key << 8 | static_cast<uint8_t>(text[offsets[e->id] + at]);
      e->key = key;
    }
    sort(first, last, end);
  }
  for (int64_t i = 0; i < count; ++i) order[i] = entries[i].id;
}

}  // namespace fastgcl
