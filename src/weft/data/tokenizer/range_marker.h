#pragma once

#include <span>
#include <vector>

#include "weft/data/tokenizer/encoder.h"

namespace weft {

/// Encodes a text as a whole, and marks the tokens that overlap some ranges of it.
///
/// The steps change the text and keep no offsets. So the ranges are moved to where the tokens are: a place is counted
/// in the bytes of the words before it, plus 1 for each added token, which no way of splitting words can change.
class RangeMarker : private WordSink {
 public:
  RangeMarker(const TokenizerParts& parts, Encoder& encoder) : parts_(parts), encoder_(encoder) {}

  /// Appends the ids, and a 0 or 1 for each. The ranges are in order and apart.
  void encode(std::string_view text, std::span<const TextRange> ranges, std::vector<int32_t>& ids,
              std::vector<uint8_t>& marks);

 private:
  size_t length_in_words(std::string_view text, size_t begin, size_t end);
  void word(std::string_view text) override;
  void added_token(int32_t id) override;
  void mark(size_t length);

  const TokenizerParts& parts_;
  Encoder& encoder_;
  Matcher matcher_;
  /// These are counted in words' bytes.
  std::vector<TextRange> ranges_;
  size_t at_ = 0;
  size_t next_range_ = 0;
  std::vector<int32_t>* ids_ = nullptr;
  std::vector<uint8_t>* marks_ = nullptr;
};

}  // namespace weft
