#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "weft/base/file.h"

namespace weft {

/// Says whether somebody waits for the data to be taken. Empty means always.
using IsUrgent = std::function<bool()>;

/// Appends much data to a file, through one small buffer.
///
/// While nobody waits, the buffer goes straight to the disk, which takes a tenth of the CPU time that the page cache
/// does, and none of the machine's memory. Once somebody waits, the page cache takes the rest faster than a disk could.
class BulkWriter {
 public:
  /// `total` bytes will follow what the file has, at most `largest` at a time.
  BulkWriter(File& file, uint64_t total, size_t largest, IsUrgent is_urgent);

  /// Room for the next bytes. Fill it before the next call.
  std::span<std::byte> next(size_t bytes);
  /// Hands the rest to the file, without syncing it.
  void finish();

 private:
  void write_up_to(size_t end);
  bool bypass_cache(bool bypass);

  File& file_;
  IsUrgent is_urgent_;
  std::vector<std::byte> storage_;
  /// Aligned. A byte's place in it matches its place in the file, up to whole pages.
  std::span<std::byte> buffer_;
  size_t begin_;
  size_t end_;
  bool bypasses_cache_ = false;
};

}  // namespace weft
