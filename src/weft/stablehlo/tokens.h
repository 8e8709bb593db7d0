// MLIR text as a tree of tokens, in which a pair of brackets is one token.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/base/error.h"

namespace weft::stablehlo {

struct Token {
  /// As written, with any sigil or quotes. For a pair of brackets, the opening one.
  std::string_view text;
  int line = 1;
  int column = 1;
  std::vector<Token> inside;
  /// Where it ends in the text, a closing bracket included.
  const char* end = nullptr;
  /// The `loc` and the `(...)` that follow it, if they do.
  std::vector<Token> location;

  bool is(std::string_view other) const { return text == other; }
  bool starts(char sigil) const { return text.starts_with(sigil); }
  bool is_word() const;
  bool is_integer() const;
  std::string_view unquoted() const { return starts('"') ? text.substr(1, text.size() - 2) : text; }
};
using Tokens = std::span<const Token>;

/// The text from the first token to the last.
inline std::string_view text_of(Tokens tokens) {
  return tokens.empty() ? std::string_view() : std::string_view(tokens.front().text.data(), tokens.back().end);
}
inline std::string_view text_of(const Token& token) { return text_of({&token, 1}); }

/// Whether `word` is among `words`, each of which stands between spaces.
inline bool is_among(std::string_view word, std::string_view words) {
  return words.find(fmt::format(" {} ", word)) != std::string_view::npos;
}

/// The whole text as one bracket, without comments. Its `location` lists the aliases, as in `#loc1 = loc(...)`. The
/// tokens point into `text`.
Token tokenize(std::string_view text);

/// Messages start with "line:column: ", and the caller puts the file's name before that.
template <typename... Args>
[[noreturn]] void refuse_at(const Token& token, fmt::format_string<Args...> format, Args&&... args) {
  refuse("{}:{}: {}", token.line, token.column, fmt::format(format, std::forward<Args>(args)...));
}

int64_t to_integer(const Token& token);

/// Reads tokens from left to right, and refuses what it does not expect.
class Cursor {
 public:
  /// `before` is the place for errors while nothing has been read.
  Cursor(Tokens tokens, const Token& before) : rest_(tokens), last_(&before) {}
  explicit Cursor(const Token& bracket) : Cursor(bracket.inside, bracket) {}

  bool done() const { return rest_.empty(); }
  bool at(std::string_view text) const { return !done() && rest_.front().is(text); }
  Tokens rest() const { return rest_; }

  /// `what` describes the token for the error if there is none.
  const Token& next(std::string_view what);
  const Token& expect(std::string_view text);
  const Token& expect_sigil(char sigil, std::string_view what);
  bool accept(std::string_view text);
  void expect_end();
  /// Steps over the comma between the items of a list. False at its end.
  bool next_item();

 private:
  [[noreturn]] void refuse_here(std::string_view expected) const;

  Tokens rest_;
  const Token* last_;
  bool in_list_ = false;
};

}  // namespace weft::stablehlo
