#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/data/readers/text_reader.h"

namespace weft {

class CsvParser;

/// The rows of a CSV or TSV file as JSON objects of strings, each on the line where its row starts.
///
/// The header is the early line that names most of the `wanted` columns, and it shows the delimiter. Names match in any
/// case. A wanted one keeps the caller's spelling, and the others are in lower case.
class CsvRows {
 public:
  CsvRows(TextReader& text, std::span<const std::string> wanted);
  CsvRows(const CsvRows&) = delete;
  CsvRows& operator=(const CsvRows&) = delete;
  ~CsvRows();

  /// Empty only at the end.
  std::string next_block();

 private:
  using Cells = std::vector<std::string>;

  void read_line(std::string_view line);
  void take_header(const Cells& cells);
  void take_row(const Cells& cells);

  TextReader& text_;
  std::vector<std::string> wanted_;
  std::unique_ptr<CsvParser> parser_;
  /// The bytes above the header.
  size_t title_bytes_ = 0;
  /// Up to the last that has one.
  Cells names_;
  /// Each member of a record as JSON, and its column.
  std::vector<std::pair<std::string, size_t>> keys_;
  int64_t line_ = 1, row_line_ = 1, written_line_ = 1;
  size_t row_bytes_ = 0;
  std::string records_;
};

}  // namespace weft
