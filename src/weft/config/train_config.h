#pragma once

#include <set>
#include <string>

#include "weft/config/options/adapter.h"
#include "weft/config/options/batch.h"
#include "weft/config/options/data.h"
#include "weft/config/options/input.h"
#include "weft/config/options/layout.h"
#include "weft/config/options/objective.h"
#include "weft/config/options/optimizer.h"
#include "weft/config/options/run.h"
#include "weft/config/options/trackers.h"

namespace weft {

/// The rows in options/ say what each field means.
struct TrainConfig : InputConfig,
                     DataConfig,
                     BatchConfig,
                     OptimizerConfig,
                     ObjectiveConfig,
                     AdapterConfig,
                     LayoutConfig,
                     RunConfig,
                     TrackerConfig {
  TrainConfig() { precision = "auto"; }

  /// No option. The names of those that were set.
  std::set<std::string> given;

  bool is_open(const std::string& option) const { return !given.contains(option); }
};

Options train_options(TrainConfig& config);

/// Fills in what follows from other options, and refuses options that contradict each other. What depends on the model
/// or the machine is left to plan_training, and what depends on the data to open_training_data.
void resolve_options(TrainConfig& config);

constexpr int64_t default_warmup(int64_t steps) { return steps / 20; }

}  // namespace weft
