#include "ids.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <span>
#include <stdexcept>
#include <utility>

namespace fastgcl {

// A text's first bytes, padded with zeros. Memory may be read up to `limit`.
template <int Words>
static inline void copy_start(std::string_view cell, const char* limit, uint64_t (&to)[Words]) {
  static constexpr auto kOnesThenZeros = [] {
    std::array<char, 2 * sizeof to> bytes{};
    std::fill_n(bytes.begin(), sizeof to, -1);
    return bytes;
  }();
  if (limit - cell.data() < 8 * Words) {
    std::ranges::fill(to, 0);
    cell.copy(reinterpret_cast<char*>(to), sizeof to);
    return;
  }
  // Copies of a fixed size need no branch on the length.
  const char* masks = kOnesThenZeros.data() + sizeof to - std::min(cell.size(), sizeof to);
  for (int w = 0; w < Words; ++w) {
    uint64_t word, mask;
    std::memcpy(&word, cell.data() + 8 * w, 8);
    std::memcpy(&mask, masks + 8 * w, 8);
    to[w] = word & mask;
  }
}

static inline uint64_t stir(uint64_t word) {
  const __uint128_t product = static_cast<__uint128_t>(word) * 0x9e3779b97f4a7c15u;
  return static_cast<uint64_t>(product ^ product >> 64);
}

// Calls visit(i, code) for each of up to kGroup cells, whose cache misses are taken together. For a new text the code
// is -1, and `visit` returns the one that it shall have.
template <int Words, typename Offset, typename Visit>
void Dictionary::look_up(const Offset* ends, const char* cells, int64_t count, Visit visit) {
  if constexpr (Words > 1) {
    if (words_ < Words) return look_up<Words - 1>(ends, cells, count, visit);
  }
  const auto cell = [=](int64_t i) { return std::string_view(cells + ends[i], ends[i + 1] - ends[i]); };
  const auto cut = [=](int64_t i) { return Words == kMostWords && cell(i).size() > 8 * Words; };
  const auto slot = [first = slots_.data(), mask = capacity_ - 1](uint64_t at) {
    return first + (at & mask) * (1 + Words);
  };
  const char* limit = cells + ends[count];
  uint64_t keys[kGroup][Words], hashes[kGroup];
  for (int64_t i = 0; i < count; ++i) {
    copy_start(cell(i), limit, keys[i]);
    uint64_t hash = cut(i) ? std::hash<std::string_view>{}(cell(i)) : 0;
    for (const uint64_t word : keys[i]) hash = stir(hash + word);
    hashes[i] = hash = stir(hash + cell(i).size());
    __builtin_prefetch(slot(hash));
    __builtin_prefetch(slot(hash + 1) + Words);
  }
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t length = cell(i).size();
    for (uint64_t at = hashes[i];; ++at) {
      uint64_t *found = slot(at), differs = found[0] >> 32 ^ length;
      const int32_t code = static_cast<uint32_t>(found[0]) - 1;
      if (code < 0) {
        found[0] = length << 32 | (visit(i, code) + 1);
        std::ranges::copy(keys[i], found + 1);
        break;
      }
      for (int w = 0; w < Words; ++w) differs |= found[1 + w] ^ keys[i][w];
      if (differs || (cut(i) && cell(i) != std::string_view(&text[offsets[code]], length))) continue;
      visit(i, code);
      break;
    }
  }
}

void Dictionary::encode(const int32_t* ends, const char* cells, int64_t count, int32_t* codes) {
  if (std::ssize(offsets) + count > std::numeric_limits<int32_t>::max())
    throw std::length_error("there are over 2^31 ids");
  int32_t longest = 0;
  for (int64_t i = 0; i < count; ++i) longest = std::max(longest, ends[i + 1] - ends[i]);
  const int64_t words = std::clamp<int64_t>((longest + int64_t{7}) / 8, words_, kMostWords);
  for (; count > 0; count -= kGroup, ends += kGroup, codes += kGroup) {
    const int64_t capacity = std::bit_ceil(2 * (offsets.size() + kGroup));
    if (capacity > capacity_ || words > words_) rebuild(capacity, words);
    look_up(ends, cells, std::min(kGroup, count), [&](int64_t i, int32_t code) {
      if (code < 0) {
        code = offsets.size() - 1;
        text.append(cells + ends[i], cells + ends[i + 1]);
        offsets.push_back(text.size());
      }
      return codes[i] = code;
    });
  }
}

void Dictionary::rebuild(int64_t capacity, int64_t words) {
  slots_ = Large<uint64_t>();  // the old table goes before the new one comes
  slots_.resize(capacity * (1 + words));
  capacity_ = capacity, words_ = words;
  for (int64_t first = 0, count = std::ssize(offsets) - 1; first < count; first += kGroup) {
    look_up(&offsets[first], text.data(), std::min(kGroup, count - first),
            [=](int64_t i, int32_t) { return first + i; });
  }
}

// Sorts by length, then each run of ties by its next eight bytes, so that no comparison reads the text. Threads take
// the runs of a round in turn.
int64_t rank_ids(const int64_t* offsets, const char* text, int64_t count, int32_t* ranks, int64_t* holders,
                 int threads) {
  struct Entry {
    uint64_t key;
    int64_t id;
  };
  using Run = std::span<Entry>;
  const auto length = [&](int64_t id) { return offsets[id + 1] - offsets[id]; };
  const auto sort = [](Run run) {
    if (!std::ranges::is_sorted(run, {}, &Entry::key)) std::ranges::sort(run, {}, &Entry::key);
  };
  Large<Entry> entries(count);
  for (int64_t id = 0; id < count; ++id) entries[id] = {static_cast<uint64_t>(length(id)), id};
  sort(entries);
  std::vector<Run> runs{entries};
  std::vector<bool> repeats(count);  // of the entry before
  for (int64_t done = 0; !runs.empty(); done += 8) {
    for (const Run run : std::exchange(runs, {})) {
      for (auto first = run.begin(), end = first; first < run.end(); first = end) {
        end = std::find_if(first, run.end(), [&](const Entry& e) { return e.key != first->key; });
        if (end - first == 1) continue;
        if (done < length(first->id)) {
          runs.emplace_back(first, end);
        } else {
          std::fill_n(repeats.begin() + (&first[1] - entries.data()), end - first - 1, true);
        }
      }
    }
#pragma omp parallel for num_threads(threads) schedule(guided) if (count > 1 << 14 && runs.size() > 1)
    for (const Run run : runs) {
      const int64_t end = std::min(done + 8, length(run[0].id));
      for (size_t i = 0; i < run.size(); ++i) {
        if (i + 16 < run.size()) __builtin_prefetch(offsets + run[i + 16].id);
        if (i + 8 < run.size()) __builtin_prefetch(text + offsets[run[i + 8].id] + done);
        uint64_t key = 0;
        for (int64_t at = done; at < end; ++at) key = key << 8 | static_cast<uint8_t>(text[offsets[run[i].id] + at]);
        run[i].key = key;
      }
      sort(run);
    }
  }
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!repeats[i]) holders[distinct++] = entries[i].id;
    ranks[entries[i].id] = distinct - 1;
  }
  return distinct;
}

}  // namespace fastgcl
