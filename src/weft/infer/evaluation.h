#pragma once

#include "weft/config/train_config.h"

namespace weft {

struct Evaluation {
  /// The mean cross-entropy.
  double loss = 0;
  /// The targets that count.
  int64_t tokens = 0;
  /// The share of them than which no token is likelier.
  double accuracy = 0;
  /// Of the text that they stand for. Both are 0 without a tokenizer.
  int64_t bytes = 0;
  double bits_per_byte = 0;
};

/// What `weft eval` does. `scores` names a file for the score of each example, if any.
Evaluation evaluate(InputConfig config, const std::string& scores = {});

}  // namespace weft
