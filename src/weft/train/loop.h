#pragma once

#include "weft/train/training_data.h"
#include "weft/transfer/communicator.h"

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

/// Runs the training loop: steps, validation and checkpoints. Rank 0 also reports. A process that has no `peers` starts
/// the plan's ranks itself.
void run_job(const Job& job, Communicator& peers);

}  // namespace weft
