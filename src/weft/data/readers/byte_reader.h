#pragma once

#include <memory>
#include <string>

#include "weft/base/file.h"
#include "weft/base/python_module.h"

namespace weft {

/// Reads a file or a pipe in blocks, and undoes gzip or zstd if its first bytes show one. Parquet and Arrow
/// come as JSONL.
class ByteReader {
 public:
  class Codec;

  explicit ByteReader(const fs::path& path);
  ~ByteReader();

  /// Empty only at the end. Refuses a compressed stream that is damaged, cut off or expands beyond reason.
  std::string next_block();

 private:
  bool refill();

  File file_;
  std::string input_;
  std::string_view unread_;
  std::unique_ptr<Codec> codec_;
  std::unique_ptr<PythonModule> table_;
  uint64_t bytes_read_ = 0;
  uint64_t bytes_expanded_ = 0;
};

}  // namespace weft
