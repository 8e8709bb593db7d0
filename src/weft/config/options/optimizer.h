#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"
#include "weft/optim/optimizer.h"

namespace weft {

/// The update and its learning rate.
struct OptimizerConfig {
  std::string optimizer = "adamw";
  std::string optimizer_dtype = "fp32";
  std::optional<double> lr;
  std::optional<double> min_lr;
  /// A share, below 1, becomes steps once the data has settled the length of the run.
  std::optional<double> warmup;
  std::string schedule = "cosine";
  std::optional<int64_t> decay_steps;
  std::optional<int64_t> wsd_steps;
  std::string wsd_shape = "linear";
  std::optional<double> embedding_lr;
  std::optional<double> embedding_min_lr;
  std::vector<double> betas = {0.9, 0.95};
  /// No option. `weft check` watches the optimizer through it.
  std::function<std::shared_ptr<const Optimizer>(std::shared_ptr<const Optimizer>)> wrap_optimizer;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip = 1;
  double skip_outliers = 0;
};

Options optimizer_rows(OptimizerConfig& config);

}  // namespace weft
