#pragma once

#include <cstdint>
#include <optional>

namespace weft {

/// How far a run has come. None of it follows from the step, since steps are skipped and a resume may change the batch.
struct RunCounts {
  /// The place in the order of the samples.
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t skipped_steps = 0;
  /// Up to the last step.
  int64_t skipped_in_a_row = 0;
};

struct BestCheckpoint {
  int64_t step = 0;
  double val_loss = 0;
};

/// What a run needs to go on, other than tensors.
struct RunState {
  int64_t step = 0;
  RunCounts counts;
  std::optional<BestCheckpoint> best;
};

}  // namespace weft
