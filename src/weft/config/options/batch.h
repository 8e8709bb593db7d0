#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// How many steps there are, and which samples each takes.
struct BatchConfig {
  int64_t steps = 1000;
  std::optional<double> epochs;
  std::optional<double> tokens;
  int64_t batch = 8;
  std::vector<int64_t> batch_ramp;
  std::optional<int64_t> micro_batch;
  int64_t seed = 0;
  bool no_shuffle = false;
  std::vector<int64_t> skip_data;
};

Options batch_rows(BatchConfig& config);

}  // namespace weft
