#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::jinja {

struct Token {
  enum class Kind : uint8_t { text, open_output, open_statement, close, name, number, string, symbol, end };

  Kind kind;
  /// Of a string, what it stands for.
  std::string text;
  int line;
};

/// Drops comments, and the white space that tags control. The last token is the end. Errors start with the line.
std::vector<Token> tokens_of(std::string_view source);

}  // namespace weft::jinja
