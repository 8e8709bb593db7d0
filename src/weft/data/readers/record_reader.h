#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/base/json.h"
#include "weft/data/readers/csv_rows.h"

namespace weft {

struct Record {
  /// The members that were asked for. NaN is null.
  Json values = Json::object();
  /// Of its members, for messages.
  std::vector<std::string> keys;
  int64_t line = 0;
  /// About how much memory the values take.
  size_t bytes = 0;
};

/// Reads some fields of each JSON object in a file: one object on each line, or one array of them. A CSV or
/// TSV file gives one for each row.
///
/// A general JSON parser would not do. Real corpora hold lone surrogate escapes and NaN, which it refuses, and this
/// runs on one thread that feeds all the others.
class RecordReader {
 public:
  explicit RecordReader(TextReader& text) : text_(text) {}

  /// Nothing at the end of the file. The first call's `wanted` finds the header of a CSV file.
  std::optional<Record> next(std::span<const std::string> wanted, bool keeps_others = false);

 private:
  static constexpr int end_of_file = -1;

  int peek();
  int peek_past_space();
  bool accept(char symbol);
  void expect(char symbol, std::string_view wanted);
  [[noreturn]] void refuse_syntax(std::string_view wanted);

  bool find_record();
  Json read_value(int depth, Record& record);
  Json read_word();
  template <typename ReadValue>
  void read_members(ReadValue&& read_member);
  void skip_value(int depth);
  std::string read_scalar();
  std::string read_string();
  void read_escape(std::string& text, char32_t& high_surrogate);
  char32_t read_hex_unit();

  TextReader& text_;
  std::optional<CsvRows> rows_;
  std::string block_;
  size_t at_ = 0;
  int64_t line_ = 1;
  int64_t record_line_ = 1;
  /// Of the blocks that have ended within the current record.
  size_t record_bytes_ = 0;
  bool is_at_start_ = true;
  bool in_array_ = false;
  /// Of the current record.
  size_t values_read_ = 0;
};

}  // namespace weft
