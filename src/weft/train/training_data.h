#pragma once

#include <string>

#include "weft/data/samples.h"
#include "weft/train/plan.h"

namespace weft {

struct TrainingData {
  /// In the order of the run: each step takes the next batch.
  Samples training;
  /// Empty if the run does not validate.
  Samples validation;
  uint64_t fingerprint = 0;
  /// For people: how much data there is, and how often the run goes through it.
  std::string summary;
};

/// Opens --data and --val-data, holds out a part, and refuses too little. It may give the plan its default tokenizer,
/// and turns --epochs into the plan's steps and warmup.
TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch);

/// Made up, and new for this many steps.
Samples random_samples(const TrainingPlan& plan, int64_t steps);

}  // namespace weft
