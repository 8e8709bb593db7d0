#pragma once

#include <string>
#include <vector>

#include "weft/runtime/executor.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/log/metrics_log.h"

namespace weft {

/// Reads what the objective has summed over the last step.
class StepSums {
 public:
  explicit StepSums(const TrainingPlan& plan);

  /// Adds its scalars, the loss of each source of a blend, and the experts' load.
  void add_to(StepMetrics& metrics, Executor& executor) const;

 private:
  std::vector<DeclaredScalar> scalars_;
  std::vector<std::string> sources_;
};

}  // namespace weft
