// From samples to a graph's inputs.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "weft/compile/layout/layout.h"
#include "weft/data/data_version.h"
#include "weft/data/samples.h"
#include "weft/runtime/executor.h"

namespace weft {

/// What goes into one row of a graph.
struct FedRow {
  /// Past the last sample, no target counts.
  int64_t index = 0;
  /// Selects its dropout masks.
  uint32_t key = 0;
  /// The sample to load in the background, since it will take this one's place.
  int64_t next = endless;
};

/// Fills this rank's part of one graph's inputs, and allocates nothing to do so.
class Feeder {
 public:
  Feeder(Executor& executor, std::string_view graph, const LayoutOptions& layout,
         int data_version = newest_data_version);

  /// Over all ranks.
  int64_t samples() const { return tokens_.buffer.global.shape[0]; }
  int64_t seq() const { return tokens_.buffer.global.shape[1]; }

  /// `row_of` says what is in each of the graph's rows. Each target that counts weighs `weight`.
  template <typename RowOf>
  void feed(const Samples& samples, float weight, RowOf row_of) {
    for (int64_t row = 0; row < tokens_.buffer.box.shape[0]; ++row) {
      feed_row(samples, weight, row, row_of(tokens_.buffer.box.origin[0] + row));
    }
    // Whole, since each copy to a GPU has a fixed cost and holds up its kernels.
    for (const Input* input : {&tokens_, &targets_, &weights_, &ordinals_, &positions_, &keys_}) {
      executor_.write(input->buffer, std::as_bytes(std::span(input->words)));
    }
    if (skips_padding_) executor_.write(roles_.buffer, std::as_bytes(std::span(roles_.words)));
    for (const Input& input : further_) executor_.write(input.buffer, std::as_bytes(std::span(input.words)));
    if (sources_) executor_.write(sources_->buffer, std::as_bytes(std::span(sources_->words)));
    for (const Input& input : of_answers_) executor_.write(input.buffer, std::as_bytes(std::span(input.words)));
    if (shares_) executor_.write(shares_->buffer, std::as_bytes(std::span(shares_->words)));
  }

  /// Of the tokens that were fed and are computed. The caller may clear them.
  struct Counts {
    /// By the position in a document.
    std::vector<int64_t> positions;
    int64_t targets = 0;
    /// Without the rows past the last sample.
    int64_t samples = 0;
  };
  Counts& counts() { return counts_; }

 private:
  struct Input {
    explicit Input(const Operand& buffer) : buffer(buffer), words(buffer.box.size()) {}

    const Operand& buffer;
    std::vector<uint32_t> words;
  };

  void feed_row(const Samples& samples, float weight, int64_t row, FedRow fed);

  Executor& executor_;
  Input tokens_;
  Input targets_;
  Input weights_;
  Input ordinals_;
  Input positions_;
  Input keys_;
  Input roles_;
  /// What each token counts for in the balance of experts, if they are balanced.
  std::optional<Input> shares_;
  /// Only for a blend.
  std::optional<Input> sources_;
  /// For multi-token prediction: the targets and the weights of each depth, in turn.
  std::vector<Input> further_;
  /// For rows with two answers: their masks, their values, and the keys' ordinals if they share their prompt.
  std::vector<Input> of_answers_;
  bool counts_padding_, skips_padding_;
  /// The token at each place of a row.
  std::vector<int32_t> order_;
  Sample sample_;
  Counts counts_;
};

}  // namespace weft
