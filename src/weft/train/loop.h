#pragma once

#include "weft/train/training_data.h"

namespace weft {

/// What the ranks are started with.
struct Job {
  const TrainingPlan& plan;
  const TrainingData& data;
  const Json& identity;
  /// Null for a new run.
  const Checkpoint* start;
  int64_t last_step;
};

/// One rank's training loop: steps, validation and checkpoints. Rank 0 also reports.
void run_loop(const Job& job, Communicator& communicator);

}  // namespace weft
