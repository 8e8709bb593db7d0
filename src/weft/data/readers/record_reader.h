#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/data/readers/text_reader.h"

namespace weft {

/// Reads one field of each JSON object in a file: one object on each line, or one array of them.
///
/// A general JSON parser would not do. Real corpora hold lone surrogate escapes and NaN, which it refuses, and this
/// runs on one thread that feeds all the others.
class RecordReader {
 public:
  RecordReader(TextReader& text, std::string field) : text_(text), field_(std::move(field)) {}

  /// The next record's text, which is empty for null. Nothing at the end of the file.
  std::optional<std::string> next();

 private:
  static constexpr int end_of_file = -1;

  int peek();
  int peek_past_space();
  bool accept(char symbol);
  void expect(char symbol, std::string_view wanted);
  [[noreturn]] void refuse_syntax(std::string_view wanted);
  [[noreturn]] void refuse_missing_field() const;

  bool find_record();
  std::string read_field();
  template <typename ReadValue>
  void read_members(ReadValue&& read_value);
  void skip_value(int depth);
  std::string read_scalar();
  std::string read_string();
  void read_escape(std::string& text, char32_t& high_surrogate);
  char32_t read_hex_unit();

  TextReader& text_;
  std::string field_;
  std::string block_;
  size_t at_ = 0;
  int64_t line_ = 1;
  int64_t record_line_ = 1;
  bool in_array_ = false;
  /// Of the current record.
  std::vector<std::string> keys_;
};

}  // namespace weft
