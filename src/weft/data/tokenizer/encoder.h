#pragma once

#include <optional>
#include <vector>

#include "weft/data/tokenizer/parts.h"

namespace weft {

/// One thread's means of encoding text, which must be valid UTF-8.
class Encoder : private WordSink {
 public:
  /// Sizes its cache of words for about `expected_bytes` of text, up to 4 MiB.
  explicit Encoder(const TokenizerParts& parts, size_t expected_bytes = SIZE_MAX);

  /// Appends the piece's ids.
  void encode(TextPiece piece, std::vector<int32_t>& ids);
  /// Of a word that has passed the steps already.
  void encode_word(std::string_view text, std::vector<int32_t>& ids) {
    ids_ = &ids;
    word(text);
  }

 private:
  /// One cache line.
  struct alignas(64) CachedWord {
    uint8_t length = 0;
    uint8_t id_count = 0;
    char text[30];
    int32_t ids[8];
  };

  void word(std::string_view text) override;
  void added_token(int32_t id) override { ids_->push_back(id); }

  const TokenizerParts& parts_;
  Matcher matcher_;
  Bpe::Scratch scratch_;
  std::vector<CachedWord> cache_;
  std::vector<int32_t>* ids_ = nullptr;
};

/// Finds where a long text can be cut so that its two sides, encoded apart, give the ids of the whole.
class CutFinder {
 public:
  explicit CutFinder(const TokenizerParts& parts);

  /// A cut soon after byte `from`, if there is one.
  std::optional<size_t> find(std::string_view text, size_t from);

 private:
  bool keeps_words(std::string_view text, size_t cut);

  const TokenizerParts& parts_;
  /// How many bytes on each side of a cut are examined.
  size_t context_;
  Pattern before_cut_;
  Matcher matcher_;
};

}  // namespace weft
