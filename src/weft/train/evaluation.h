#pragma once

#include "weft/train/samples.h"
#include "weft/train/train_config.h"

namespace weft {

struct Evaluation {
  /// The mean cross-entropy.
  double loss = 0;
  /// Targets: all tokens but the first.
  int64_t tokens = 0;
};

/// Runs the program's evaluating sequence over all the tokens, a last short sample included. Every rank calls it.
Evaluation evaluate_tokens(Executor& executor, Communicator& communicator, const Tokens& tokens,
                           const LayoutOptions& layout);

/// What `weft eval` does.
Evaluation evaluate(const InputConfig& config);

}  // namespace weft
