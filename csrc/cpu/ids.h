// Numbering and ordering of text ids. Cache misses bound both once a log has millions of ids.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <new>
#include <string>
#include <string_view>
#include <vector>

namespace fastgcl {

// Random reads of a large table miss the TLB too, unless it lies on huge pages.
template <typename T>
struct HugePages {
  using value_type = T;
  static constexpr size_t kPage = 2 << 20;
  static std::align_val_t alignment(size_t count) { return std::align_val_t{count * sizeof(T) < kPage ? 64 : kPage}; }

  HugePages() = default;
  template <typename Other>
  HugePages(HugePages<Other>) {}

  T* allocate(size_t count) {
    void* block = ::operator new(count * sizeof(T), alignment(count));
#ifdef MADV_HUGEPAGE
    if (count * sizeof(T) >= kPage) madvise(block, count * sizeof(T), MADV_HUGEPAGE);
#endif
    return static_cast<T*>(block);
  }
  void deallocate(T* block, size_t count) { ::operator delete(block, alignment(count)); }
  bool operator==(const HugePages&) const = default;
};

template <typename T>
using Large = std::vector<T, HugePages<T>>;

// Gives each distinct text the next code. `text` and `offsets` hold them as Arrow's large_string does.
class Dictionary {
 public:
  // Cell i is cells[ends[i]] to cells[ends[i + 1]].
  void encode(const int32_t* ends, const char* cells, int64_t count, int32_t* codes);

  std::basic_string<char, std::char_traits<char>, HugePages<char>> text;
  Large<int64_t> offsets{0};

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t code = -1;
  };

  Slot& slot(uint32_t at) { return slots_[at & (slots_.size() - 1)]; }
  std::string_view text_of(int32_t code) const { return {&text[offsets[code]], &text[offsets[code + 1]]}; }
  int32_t code_of(std::string_view cell, uint32_t hash);
  void grow();

  Large<Slot> slots_ = Large<Slot>(1024);
};

// Writes the positions of `count` texts, shorter ones first and then by their bytes.
void order_ids(const int64_t* offsets, const char* text, int64_t count, int64_t* order);

}  // namespace fastgcl
