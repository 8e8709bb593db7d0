#pragma once

#include <cstdint>

#include "weft/base/file.h"

namespace weft {

/// Where the documents of a token file start, read from its mapped index.
class DocumentStarts {
 public:
  /// The arrays' offsets in the index. Boundaries count sequences, and sequence starts count bytes.
  struct Layout {
    uint64_t sequence_starts, boundaries;
    int64_t sequences, boundary_count, token_bytes;
  };

  /// Refuses boundaries that do not rise within the sequences.
  DocumentStarts(const File& index, Layout layout);

  /// The first start after `token`, or the largest int64 if there is none. Allocates nothing.
  int64_t next_after(int64_t token) const;

 private:
  int64_t entry(uint64_t array, int64_t index) const;
  int64_t start_of(int64_t document) const;
  void release() const;

  MappedFile index_;
  Layout layout_;
};

}  // namespace weft
