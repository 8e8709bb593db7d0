#pragma once

#include <string>

#include "weft/data/samples.h"
#include "weft/train/data/examples.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/state/run_state.h"

namespace weft {

struct TrainingData {
  /// In the order of a new run: each step takes the next batch.
  Samples training;
  /// Where that starts in each source.
  std::vector<SourcePlace> sources;
  /// The order that starts at other places.
  std::function<Samples(std::span<const SourcePlace>)> training_from;
  /// Empty if the run does not validate.
  Samples validation;
  /// Its parts in their order, by name and count of samples: one for each --val-data, or else each source of a blend.
  std::vector<std::pair<std::string, int64_t>> validation_sources;
  /// What those are made of, for DPO and GRPO.
  std::shared_ptr<Examples> examples;
  std::vector<std::vector<int32_t>> val_prompts;
  uint64_t fingerprint = 0;
  /// For people: how much data there is, and how often the run goes through it.
  std::string summary;
};

/// Opens --data and --val-data, holds out a part, and refuses too little. It may give the plan its default tokenizer,
/// and settles the options that depend on the data.
TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch);

/// Made up, and new for this many steps.
Samples random_samples(const TrainingPlan& plan, int64_t steps);

}  // namespace weft
