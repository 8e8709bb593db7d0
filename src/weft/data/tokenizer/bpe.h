#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "weft/data/tokenizer/steps.h"

namespace weft {

/// The "model" of a tokenizer.json, with tokens spelled as they are there.
struct BpeDefinition {
  std::unordered_map<std::string, int32_t> vocabulary;
  /// The first has the highest priority.
  std::vector<std::pair<std::string, std::string>> merges;
  std::optional<std::string> unknown;
  /// Words start as bytes, which tokens spell with one printable character each. Otherwise they start as characters.
  bool byte_level = false;
  bool byte_fallback = false;
  bool fuse_unknown = false;
  /// A word that is a token is taken whole.
  bool ignore_merges = false;
};

/// Byte-pair encoding of one word.
class Bpe {
 public:
  /// One thread's working memory.
  class Scratch {
    friend class Bpe;
    struct Link {
      int32_t previous;
      int32_t next;
    };
    std::vector<Link> links;
    /// A heap of rank · 2³² + position.
    std::vector<uint64_t> candidates;
  };

  explicit Bpe(const BpeDefinition& definition);

  /// Appends the word's ids, in O(n log n) time.
  void encode(std::string_view word, std::vector<int32_t>& ids, Scratch& scratch) const;
  /// The token that is this one byte, or a negative number.
  int32_t single_byte(uint8_t byte) const { return single_bytes_[byte]; }
  /// Nothing if splitting a word could change its ids even where no merge joins the two bytes.
  std::optional<JoinedBytes> joined_bytes(const BpeDefinition& definition) const;

 private:
  static constexpr int32_t none = -1;

  struct Merge {
    int32_t left = none;
    int32_t right = none;
    int32_t rank = none;
    int32_t merged = none;
  };

  void add_merges(const BpeDefinition& definition);
  size_t merge_slot(int32_t left, int32_t right) const;
  int32_t find_token(std::string_view text) const;
  void append_symbols(std::string_view word, std::vector<int32_t>& ids) const;
  size_t merge_symbols(std::span<int32_t> symbols, Scratch& scratch) const;

  /// By the bytes that a token stands for.
  std::unordered_map<std::string, int32_t> tokens_;
  /// The token that is this one byte, and the token <0xAB> that stands in for it.
  std::array<int32_t, 256> single_bytes_{};
  std::array<int32_t, 256> fallback_bytes_{};
  /// An open-addressed hash table.
  std::vector<Merge> merges_;
  int32_t unknown_ = none;
  bool byte_level_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

/// How a byte-level token spells a byte.
std::string byte_level_spelling(uint8_t byte);
/// The bytes that a byte-level token stands for; nothing if it is not spelled so.
std::optional<std::string> byte_level_bytes(std::string_view token);

}  // namespace weft
