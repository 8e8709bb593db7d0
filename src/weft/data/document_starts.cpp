#include "weft/data/document_starts.h"

#include <cstring>
#include <limits>

#include "weft/base/error.h"

namespace weft {
namespace {

/// Pages of the index that have been read count as the process's memory, so beyond this many bytes they are released.
constexpr size_t resident_index_bytes = 1 << 20;

}  // namespace

DocumentStarts::DocumentStarts(const File& index, Layout layout) : index_(index), layout_(layout) {
  for (int64_t document = 0, before = 0; document < layout_.boundary_count; ++document) {
    const int64_t sequence = entry(layout_.boundaries, document);
    if (sequence < before || sequence > layout_.sequences) {
      refuse("{}: document {} starts at sequence {}, not between {} and {}; write the dataset again",
             index.path().string(), document, sequence, before, layout_.sequences);
    }
    before = sequence;
    if (document % (resident_index_bytes / sizeof sequence) == 0) release();
  }
  release();
}

void DocumentStarts::release() const {
  if (index_.bytes().size() > resident_index_bytes) index_.release(0, index_.bytes().size());
}

// The header leaves the arrays unaligned.
int64_t DocumentStarts::entry(uint64_t array, int64_t index) const {
  int64_t value = 0;
  std::memcpy(&value, index_.bytes().data() + array + index * sizeof value, sizeof value);
  return value;
}

int64_t DocumentStarts::start_of(int64_t document) const {
  const int64_t sequence = document < layout_.boundary_count ? entry(layout_.boundaries, document) : layout_.sequences;
  if (sequence == layout_.sequences) return std::numeric_limits<int64_t>::max();
  return entry(layout_.sequence_starts, sequence) / layout_.token_bytes;
}

int64_t DocumentStarts::next_after(int64_t token) const {
  int64_t low = 0;
  for (int64_t high = layout_.boundary_count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (start_of(middle) > token) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  const int64_t start = start_of(low);
  release();
  return start;
}

}  // namespace weft
