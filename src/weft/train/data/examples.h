#pragma once

#include <array>
#include <memory>
#include <vector>

#include "weft/data/example_store.h"
#include "weft/train/data/ingredient.h"
#include "weft/train/job/training_plan.h"

namespace weft {

/// DPO's pairs or GRPO's prompts, for training and for validation.
struct Examples {
  Examples(ExampleStore::Kind kind, const fs::path& scratch) : store(kind, scratch) {}

  ExampleStore store;
  uint64_t fingerprint = 0;
  /// For each pair, its answers' log-probabilities under the starting model. NaN until train/reference.h has them.
  std::vector<std::array<float, 2>> reference;
};

/// Settles the options that depend on the data, and plans again.
Ingredients open_examples(TrainingPlan& plan, const DataPaths& paths, const std::shared_ptr<Examples>& examples);

/// A pair is a row that counts as one target. A prompt only gives its `example`.
Samples example_samples(const std::shared_ptr<const Examples>& examples, std::vector<int64_t> indices,
                        const TrainConfig& config);

/// Made-up rows with two answers and their numbers, which need no reference and no draws.
Samples random_pair_rows(const TrainingPlan& plan);

}  // namespace weft
