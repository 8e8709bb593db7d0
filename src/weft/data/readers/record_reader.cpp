#include "weft/data/readers/record_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/limits.h"
#include "weft/data/readers/sources.h"
#include "weft/data/utf8.h"

namespace weft {

int RecordReader::peek() {
  if (at_ == block_.size()) {
    record_bytes_ += block_.size();
    if (record_bytes_ > longest_record) {
      refuse("{}: line {}: the record is over {} long; split it, or give its text as a plain text file", text_.name(),
             record_line_, format_bytes(longest_record));
    }
    block_ = rows_ ? rows_->next_block() : text_.next_block();
    at_ = 0;
  }
  return block_.empty() ? end_of_file : static_cast<unsigned char>(block_[at_]);
}

int RecordReader::peek_past_space() {
  for (;; ++at_) {
    const int next = peek();
    if (next != ' ' && next != '\t' && next != '\n') return next;
    if (next == '\n') ++line_;
  }
}

bool RecordReader::accept(char symbol) {
  if (peek_past_space() != symbol) return false;
  ++at_;
  return true;
}

void RecordReader::expect(char symbol, std::string_view wanted) {
  if (!accept(symbol)) refuse_syntax(wanted);
}

void RecordReader::refuse_syntax(std::string_view wanted) {
  std::string found = peek() == end_of_file ? "the end of the file" : "the end of the line";
  if (peek() != end_of_file && peek() != '\n') {
    const size_t end = std::min(block_.find('\n', at_), utf8_start(block_, at_ + 20));
    found = "`" + block_.substr(at_, end - at_) + "`";
  }
  if (line_ != record_line_) found += fmt::format(" on line {}", line_);
  refuse("{}: line {}: is not valid JSON: expected {}, found {}; mend or remove the record", text_.name(), record_line_,
         wanted, found);
}

std::optional<Record> RecordReader::next(std::span<const std::string> wanted, bool keeps_others) {
  if (std::exchange(is_at_start_, false) && is_csv(text_.name())) rows_.emplace(text_, wanted);
  if (!find_record()) return std::nullopt;
  if (peek() != '{') refuse_syntax(R"(an object such as {"text": "..."})");
  Record record{.line = record_line_};
  values_read_ = 0;
  read_members([&](std::string key) {
    if (keeps_others || std::ranges::count(wanted, key) > 0) {
      record.values[key] = read_value(0, record);
    } else {
      skip_value(0);
    }
    constexpr size_t most_keys_named = 100;
    if (record.keys.size() < most_keys_named) record.keys.push_back(std::move(key));
  });
  return record;
}

/// Passes what may stand between records.
bool RecordReader::find_record() {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";  // Joining files leaves one at each seam.
  while (true) {
    const int next = peek_past_space();
    record_line_ = line_;
    record_bytes_ = 0;
    if (next == end_of_file && in_array_) refuse_syntax("the `]` that ends the array");
    if (next == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
      ++at_;
    } else if (next == ',') {
      ++at_;
    } else if (std::string_view(block_).substr(at_).starts_with(byte_order_mark)) {
      at_ += byte_order_mark.size();
    } else {
      return next != end_of_file;
    }
  }
}

Json RecordReader::read_value(int depth, Record& record) {
  // Finding a member takes time in proportion to their number.
  constexpr size_t most_values = 1'000'000, most_members = 1000;
  if (depth > deepest_nesting) refuse_syntax("less nesting");
  if (++values_read_ > most_values) refuse_syntax("under a million values in a record");
  record.bytes += sizeof(Json);
  if (accept('[')) {
    Json items = Json::array();
    if (accept(']')) return items;
    do {
      items.push_back(read_value(depth + 1, record));
    } while (accept(','));
    expect(']', "`,` or `]`");
    return items;
  }
  if (peek() == '{') {
    Json members = Json::object();
    read_members([&](const std::string& key) {
      if (members.size() == most_members) refuse_syntax("at most 1000 members in an object");
      record.bytes += key.size();
      members[key] = read_value(depth + 1, record);
    });
    return members;
  }
  if (peek() != '"') return read_word();
  std::string text = read_string();
  record.bytes += text.size();
  return text;
}

Json RecordReader::read_word() {
  const std::string word = read_scalar();
  // Python writes a missing value of pandas as NaN.
  Json value = word == "NaN" ? Json() : Json::parse(word, nullptr, false);
  if (value.is_discarded()) refuse_syntax(fmt::format("a value in place of {:.20}", word));
  return value;
}

template <typename ReadValue>
void RecordReader::read_members(ReadValue&& read_member) {
  ++at_;
  if (accept('}')) return;
  do {
    if (peek_past_space() != '"') refuse_syntax("a key in double quotes");
    std::string key = read_string();
    expect(':', "`:`");
    read_member(std::move(key));
  } while (accept(','));
  expect('}', "`,` or `}`");
}

void RecordReader::skip_value(int depth) {
  if (depth > deepest_nesting) refuse_syntax("less nesting");
  if (accept('[')) {
    if (accept(']')) return;
    do {
      skip_value(depth + 1);
    } while (accept(','));
    expect(']', "`,` or `]`");
  } else if (peek() == '{') {
    read_members([&](const std::string& /*key*/) { skip_value(depth + 1); });
  } else if (peek() == '"') {
    read_string();
  } else {
    read_scalar();
  }
}

/// A number or a bare word. Its spelling goes unchecked, since no text comes from it.
std::string RecordReader::read_scalar() {
  std::string word;
  while (std::isalnum(peek()) != 0 || peek() == '-' || peek() == '+' || peek() == '.') word += block_[at_++];
  if (word.empty()) refuse_syntax("a value");
  return word;
}

std::string RecordReader::read_string() {
  ++at_;
  std::string text;
  char32_t high_surrogate = 0;
  while (true) {
    const int next = peek();
    if (next == '\\') {
      read_escape(text, high_surrogate);
      continue;
    }
    if (std::exchange(high_surrogate, 0) != 0) text += replacement_character;
    if (next == '"') break;
    if (next == '\n' || next == end_of_file) refuse_syntax("the `\"` that ends a string");
    const std::string_view rest = std::string_view(block_).substr(at_);
    const auto* const stop =
        std::find_if(rest.begin(), rest.end(), [](char c) { return c == '"' || c == '\\' || c == '\n'; });
    text.append(rest.begin(), stop);
    at_ += stop - rest.begin();
  }
  ++at_;
  return text;
}

/// A high surrogate waits in `high_surrogate` for its other half. One left alone becomes U+FFFD.
void RecordReader::read_escape(std::string& text, char32_t& high_surrogate) {
  constexpr std::string_view letters = "\"\\/bfnrtu";
  constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
  ++at_;
  const size_t index = letters.find(static_cast<char>(peek()));
  if (index == std::string_view::npos) refuse_syntax(R"(an escape such as \n or \\ after the backslash)");
  ++at_;
  char32_t code = index < meanings.size() ? meanings[index] : read_hex_unit();
  const char32_t high = std::exchange(high_surrogate, 0);
  if (high != 0 && is_low_surrogate(code)) {
    code = join_surrogates(high, code);
  } else if (high != 0) {
    text += replacement_character;
  }
  if (is_high_surrogate(code)) {
    high_surrogate = code;
  } else if (is_low_surrogate(code)) {
    text += replacement_character;
  } else {
    append_utf8(text, code);
  }
}

char32_t RecordReader::read_hex_unit() {
  char digits[4];
  for (char& digit : digits) {
    if (std::isxdigit(peek()) == 0) refuse_syntax("four hex digits after \\u");
    digit = block_[at_++];
  }
  uint16_t unit = 0;
  std::from_chars(std::begin(digits), std::end(digits), unit, 16);
  return unit;
}

}  // namespace weft
