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

/// Starts the ranks and runs their training loops: steps, validation and checkpoints. Rank 0 also reports.
void run_job(const Job& job);

}  // namespace weft
