#pragma once

#include "weft/train/plan.h"
#include "weft/train/samples.h"

namespace weft {

struct TrainingData {
  Tokens training;
  /// Empty if the run does not validate.
  Tokens validation;
  uint64_t fingerprint = 0;
};

/// Opens --data and --val-data, holds out a part, and refuses too little. It may give the plan its default tokenizer.
TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch);

}  // namespace weft
