#include "weft/stablehlo/tokens.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "weft/base/limits.h"

namespace weft::stablehlo {
namespace {

constexpr std::string_view openers = "([{<";
constexpr std::string_view closers = ")]}>";
constexpr std::string_view sigils = "%@#!^-";
constexpr std::string_view punctuation = ":,=?*+|/";

bool among(std::string_view set, char letter) { return set.find(letter) != std::string_view::npos; }
bool in_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || among("_.$", letter); }

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) {}

  /// An empty token at the end.
  Token next() {
    skip_blanks();
    Token token{.line = line_, .column = static_cast<int>(offset_ - line_start_) + 1};
    token.text = text_.substr(offset_, offset_ < text_.size() ? end_of_token(token) - offset_ : 0);
    offset_ += token.text.size();
    token.end = text_.data() + offset_;
    return token;
  }

 private:
  void skip_blanks() {
    while (offset_ < text_.size()) {
      if (text_.substr(offset_).starts_with("//")) {
        offset_ = std::min(text_.find('\n', offset_), text_.size());
      } else if (!among(" \t\r\n", text_[offset_])) {
        return;
      } else if (text_[offset_++] == '\n') {
        ++line_;
        line_start_ = offset_;
      }
    }
  }

  size_t end_of_token(const Token& place) const {
    const std::string_view rest = text_.substr(offset_);
    const char first = rest.front();
    if (rest.starts_with("->")) return offset_ + 2;
    if (first == '"' || rest.starts_with("@\"")) return end_of_string(place);
    if (among(openers, first) || among(closers, first) || among(punctuation, first)) return offset_ + 1;
    if (!in_word(first) && !among(sigils, first)) {
      refuse_at(place, "the byte {:#04x} has no meaning here; give StableHLO as text, as JAX's as_text() prints it",
                static_cast<unsigned char>(first));
    }
    size_t end = offset_ + 1;
    while (end < text_.size() && (in_word(text_[end]) || (first == '%' && among("#-", text_[end])))) ++end;
    return end;
  }

  size_t end_of_string(const Token& place) const {
    for (size_t end = text_.find('"', offset_) + 1; end < text_.size() && text_[end] != '\n'; ++end) {
      if (text_[end] == '"') return end + 1;
      if (text_[end] == '\\') ++end;
    }
    refuse_at(place, "this string does not end on its line; add the closing quote");
  }

  std::string_view text_;
  size_t offset_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
};

char closer_of(const Token& bracket) { return closers[openers.find(bracket.text.front())]; }

void close_bracket(std::vector<Token>& open, const Token& closer) {
  if (open.size() == 1) refuse_at(closer, "this '{}' closes nothing; remove it", closer.text);
  Token bracket = std::move(open.back());
  open.pop_back();
  if (!closer.starts(closer_of(bracket))) {
    refuse_at(closer, "expected '{}' to close the '{}' at {}:{}, but found '{}'", closer_of(bracket), bracket.text,
              bracket.line, bracket.column, closer.text);
  }
  bracket.end = closer.end;
  std::vector<Token>& siblings = open.back().inside;
  const bool is_location = bracket.is("(") && siblings.size() > 1 && siblings.back().is("loc");
  siblings.push_back(std::move(bracket));
  if (!is_location) return;
  std::vector<Token> location(std::make_move_iterator(siblings.end() - 2), std::make_move_iterator(siblings.end()));
  siblings.resize(siblings.size() - 2);
  const bool is_alias = siblings.size() > 1 && siblings.back().is("=");
  if (is_alias) siblings.pop_back();
  siblings.back().location = std::move(location);
  if (!is_alias) return;
  open.front().location.push_back(std::move(siblings.back()));
  siblings.pop_back();
}

}  // namespace

bool Token::is_word() const { return !text.empty() && in_word(text.front()); }

bool Token::is_integer() const {
  const std::string_view digits = text.substr(starts('-') ? 1 : 0);
  return !digits.empty() && digits.find_first_not_of("0123456789") == std::string_view::npos;
}

Token tokenize(std::string_view text) {
  Lexer lexer(text);
  std::vector<Token> open(1);
  for (Token token = lexer.next(); !token.text.empty(); token = lexer.next()) {
    if (among(closers, token.text.front())) {
      close_bracket(open, token);
    } else if (!among(openers, token.text.front())) {
      open.back().inside.push_back(std::move(token));
    } else if (open.size() < deepest_nesting) {
      open.push_back(std::move(token));
    } else {
      refuse_at(token, "brackets nest more than {} deep; check that they are closed", deepest_nesting);
    }
  }
  if (open.size() > 1) {
    refuse_at(open.back(), "this '{}' is never closed; add the '{}', or check that the file is whole", open.back().text,
              closer_of(open.back()));
  }
  return std::move(open.front());
}

int64_t to_integer(const Token& token) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(token.text.data(), token.text.data() + token.text.size(), number);
  if (error != std::errc() || !token.is_integer()) refuse_at(token, "expected an integer, but found '{}'", token.text);
  return number;
}

const Token& Cursor::next(std::string_view what) {
  if (done()) refuse_here(what);
  last_ = &rest_.front();
  rest_ = rest_.subspan(1);
  return *last_;
}

const Token& Cursor::expect(std::string_view text) {
  if (!accept(text)) refuse_here(fmt::format("'{}'", text));
  return *last_;
}

const Token& Cursor::expect_sigil(char sigil, std::string_view what) {
  if (done() || !rest_.front().starts(sigil)) refuse_here(what);
  return next(what);
}

bool Cursor::accept(std::string_view text) {
  if (!at(text)) return false;
  next(text);
  return true;
}

void Cursor::expect_end() {
  if (!done()) refuse_at(rest_.front(), "did not expect '{}' here", rest_.front().text);
}

bool Cursor::next_item() {
  if (done()) return false;
  if (std::exchange(in_list_, true)) expect(",");
  return true;
}

void Cursor::refuse_here(std::string_view expected) const {
  if (done()) refuse_at(*last_, "expected {} after '{}'", expected, last_->text);
  refuse_at(rest_.front(), "expected {}, but found '{}'", expected, rest_.front().text);
}

}  // namespace weft::stablehlo
