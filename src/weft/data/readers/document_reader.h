#pragma once

#include <optional>
#include <span>
#include <string>

#include "weft/data/readers/record_reader.h"
#include "weft/data/readers/sources.h"

namespace weft {

/// Reads the documents of text and JSONL files in order, and skips the empty ones.
class DocumentReader {
 public:
  /// A text file comes in many of these, and a record in one.
  struct Fragment {
    std::string text;
    bool ends_document;
  };

  DocumentReader(std::span<const Source> sources, std::string field) : sources_(sources), field_(std::move(field)) {}

  std::optional<Fragment> next();
  int64_t skipped() const { return skipped_; }

 private:
  void open(const Source& source);

  /// Those not yet opened.
  std::span<const Source> sources_;
  std::string field_;
  std::optional<TextReader> text_;
  std::optional<RecordReader> records_;
  int64_t skipped_ = 0;
};

}  // namespace weft
