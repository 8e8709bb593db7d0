// Text reaches BPE through a list of steps. Each takes a piece of text, and passes on changed or smaller pieces. Added
// tokens, normalizers and pre-tokenizers are all steps. What leaves the last step is a word.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/data/tokenizer/pattern.h"

namespace weft {

struct TextPiece {
  enum class Place : uint8_t {
    text_start,
    /// Carries on a piece that was cut, so it takes no prefix.
    after_cut,
    inside,
  };

  std::string_view text;
  Place place = Place::text_start;

  TextPiece part(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), begin == 0 ? place : Place::inside};
  }
};

class WordSink {
 public:
  virtual ~WordSink() = default;
  virtual void word(std::string_view text) = 0;
  virtual void added_token(int32_t id) = 0;
};

struct Flow;
using Step = std::function<void(TextPiece, const Flow& next)>;

/// The steps that are still to come, and where their words go.
struct Flow {
  std::span<const Step> steps;
  WordSink& sink;
  Matcher& matcher;

  void pass(TextPiece piece) const {
    if (piece.text.empty()) return;
    if (steps.empty()) {
      sink.word(piece.text);
    } else {
      steps.front()(piece, {steps.subspan(1), sink, matcher});
    }
  }
};

enum class PrefixRule : uint8_t { always, if_missing, if_missing_at_text_start };

/// What becomes of a match.
enum class SplitRule : uint8_t { isolated, removed, merged_with_previous, merged_with_next, contiguous };

struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool single_word = false;
  /// Whether the token swallows the white space on its left, and on its right.
  bool lstrip = false;
  bool rstrip = false;
};

/// Bit 256·a + b says that some merge joins a token that ends in byte a to one that starts with byte b.
using JoinedBytes = std::bitset<size_t{256} * 256>;

constexpr size_t byte_pair(char a, char b) { return static_cast<uint8_t>(a) << 8 | static_cast<uint8_t>(b); }

Step replace_step(Pattern pattern, std::string replacement);
Step prefix_step(std::string prefix, PrefixRule rule);
Step split_step(Pattern pattern, SplitRule rule, bool invert = false);
Step digits_step(bool individual);
/// Splits where no merge could reach across. That changes no id, and makes words short enough to cache.
Step seams_step(const JoinedBytes& joined);
/// NFC, NFD, NFKC or NFKD.
Step normal_form_step(bool compose, bool compatibility);
/// Takes out the leftmost longest tokens.
Step added_tokens_step(std::vector<AddedToken> tokens);

}  // namespace weft
