#pragma once

#include <string>

#include "weft/base/text.h"
#include "weft/data/readers/byte_reader.h"

namespace weft {

/// Reads a text file, plain or compressed, in blocks of whole UTF-8 characters. Refuses other formats by name.
class TextReader {
 public:
  explicit TextReader(const fs::path& path);

  const std::string& name() const { return name_; }
  /// What next_block() will give.
  const std::string& peek() const { return ahead_; }
  /// Empty only at the end.
  std::string next_block();

 private:
  void read_ahead(std::string bytes);

  std::string name_;
  ByteReader bytes_;
  TextDecoder decoder_;
  std::string ahead_;
};

}  // namespace weft
