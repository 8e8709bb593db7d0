// What `weft plan` answers.
#pragma once

#include "weft/config/train_config.h"

namespace weft {

struct PlanConfig : TrainConfig {
  PlanConfig() { layout = "auto"; }

  /// What --ranks and --batch give here.
  std::vector<int64_t> sizes;
  std::optional<int64_t> chosen_batch;
  std::optional<int64_t> top;
  std::string trace_file;
  std::string expert_load;
};

/// Those of train, with what GPUs imply allowed, and those above.
Options plan_options(PlanConfig& config);

/// For several sizes, the result has that of each in `sizes`.
Json plan_layouts(PlanConfig config);
std::string plan_text(const Json& result);

}  // namespace weft
