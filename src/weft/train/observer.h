#pragma once

#include <functional>
#include <memory>

#include "weft/train/data/training_data.h"
#include "weft/train/log/progress.h"
#include "weft/train/rank.h"

namespace weft {

/// What one rank sees of a run. All of it outlives the observers.
struct RunView {
  const TrainingPlan& plan;
  const TrainingData& data;
  Rank& rank;
  Communicator& communicator;
  /// For rank 0 to write to.
  Progress& progress;
  /// The steps that were done before this attempt. Those after it may have been observed by an earlier one.
  int64_t done = 0;
  int64_t last_step = 0;
};

/// Follows a run. Each rank has its own, and all get the same calls, so they may use collectives.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  virtual void before_step(int64_t /*step*/) {}
  virtual void after_step(const StepMetrics& /*metrics*/) {}
  virtual void after_validation(int64_t /*step*/, double /*loss*/) {}
  /// Each line of metrics.jsonl, with all its names. It comes before either of the two above.
  virtual void after_record(const Json& /*record*/) {}
  /// If one rank's does, all save and end after this step.
  virtual bool wants_stop() const { return false; }
  /// Is not called if the run fails.
  virtual void finish() {}
};

/// Is called in each rank's process, once the weights are loaded. It may return null.
using MakeObserver = std::function<std::unique_ptr<RunObserver>(const RunView&)>;

}  // namespace weft
