// From samples to a block's inputs.
#pragma once

#include <string_view>
#include <vector>

#include "weft/compile/layout.h"
#include "weft/data/samples.h"
#include "weft/runtime/executor.h"

namespace weft {

/// What goes into one row of a block.
struct FedRow {
  /// Past the last sample, no target counts.
  int64_t index = 0;
  /// Selects its dropout masks.
  uint32_t key = 0;
  /// The sample to load in the background, since it will take this one's place.
  int64_t next = endless;
};

/// Fills this rank's part of one block's inputs, and allocates nothing to do so.
class Feeder {
 public:
  Feeder(Executor& executor, std::string_view block, const LayoutOptions& layout);

  /// Over all ranks.
  int64_t samples() const { return tokens_.global.shape[0]; }
  int64_t seq() const { return tokens_.global.shape[1]; }

  /// `row_of` says what is in each of the block's rows. Each target that counts weighs `weight`.
  template <typename RowOf>
  void feed(const Samples& samples, float weight, RowOf row_of) {
    for (int64_t row = 0; row < tokens_.box.shape[0]; ++row) {
      feed_row(samples, weight, row, row_of(tokens_.box.origin[0] + row));
    }
  }

 private:
  void feed_row(const Samples& samples, float weight, int64_t row, FedRow fed);

  Executor& executor_;
  const Operand& tokens_;
  const Operand& targets_;
  const Operand& weights_;
  const Operand& ordinals_;
  const Operand& positions_;
  const Operand& keys_;
  /// The token at each place of a row.
  std::vector<int32_t> order_;
  Sample sample_;
  std::vector<uint32_t> words_;
};

}  // namespace weft
