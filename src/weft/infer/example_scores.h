// Scores each document or chat of some data by itself.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/data/tokenizer.h"
#include "weft/load/dataset.h"

namespace weft {

class ExampleScores {
 public:
  /// The dataset must know its documents. Both it and the tokenizer must outlive this.
  ExampleScores(const Dataset& dataset, int64_t seq, const std::optional<Tokenizer>& tokenizer);

  /// The examples in their order. None sees another, and one that is longer than a sample comes in pieces.
  Samples samples() const;
  /// Takes a value for each token of the samples from `first` on.
  void add(int64_t first, std::span<const float> log_probs, std::span<const float> is_likeliest);
  /// JSON Lines.
  std::string text() const;

 private:
  struct Piece {
    int64_t example, start, inputs;
  };
  struct Row {
    std::vector<Piece> pieces;
    int64_t targets = 0;
  };
  struct Score {
    double log_prob = 0;
    int64_t tokens = 0, hits = 0, bytes = 0;
  };

  void read(int64_t row, Sample& into) const;

  const TokenStream& stream_;
  int64_t seq_;
  const std::optional<Tokenizer>& tokenizer_;
  std::vector<Row> rows_;
  std::vector<Score> scores_;
};

}  // namespace weft
