#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace weft {

/// Bytes `begin` up to `end` of a text.
struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

/// A compiled regular expression that threads may share.
class Pattern {
 public:
  /// Takes the syntax and meaning of Oniguruma, which tokenizer.json uses. Refuses what PCRE2 would read otherwise.
  static Pattern regex(std::string_view source);
  static Pattern literal(std::string_view text);

 private:
  friend class Matcher;
  Pattern(std::string_view source, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
  bool is_native_ = false;
};

/// One thread's working memory for matching. All texts must be valid UTF-8.
class Matcher {
 public:
  Matcher();
  ~Matcher();

  std::optional<TextRange> find(const Pattern& pattern, std::string_view text, size_t from);

  /// Calls `visit(range, is_match)` for each match and for each stretch between matches, in order.
  template <typename Visit>
  void partition(const Pattern& pattern, std::string_view text, Visit&& visit) {
    size_t done = 0;
    while (const std::optional<TextRange> match = find_after(pattern, text, done)) {
      if (match->begin > done) visit(TextRange{done, match->begin}, false);
      visit(*match, true);
      done = match->end;
    }
    if (done < text.size()) visit(TextRange{done, text.size()}, false);
  }

 private:
  /// Passes over an empty match at `from`, so that a search always advances.
  std::optional<TextRange> find_after(const Pattern& pattern, std::string_view text, size_t from);

  struct Memory;
  std::unique_ptr<Memory> memory_;
};

/// "first-last" inside a character class.
std::string class_range(char32_t first, char32_t last);

}  // namespace weft
