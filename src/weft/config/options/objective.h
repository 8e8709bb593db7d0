#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// What the loss is made of.
struct ObjectiveConfig {
  std::string objective = "next-token";
  std::string teacher;
  double distill_temperature = 1;
  std::optional<double> beta;
  std::vector<std::string> reward;
  double reward_timeout = 600;
  int64_t generations = 8, completion_tokens = 256;
  std::vector<std::string> val_prompts;
  /// No options. What the data needs: the tokens of a row with two answers, and those of the longest prompt to
  /// complete.
  std::optional<int64_t> row_tokens, prompt_tokens;
  /// No option. Whether such a row has its prompt only once.
  std::optional<bool> shares_prompts;

  bool has_pair_rows() const { return objective == "dpo" || objective == "grpo"; }
  /// Of what --batch counts.
  int64_t rows_per_example() const { return objective == "grpo" ? (generations + 1) / 2 : 1; }

  std::optional<double> dropout;
  std::optional<double> aux_loss, router_bias_rate;
  double mtp_loss = 0, z_loss = 0, router_z_loss = 0;
};

Options objective_rows(ObjectiveConfig& config);

}  // namespace weft
