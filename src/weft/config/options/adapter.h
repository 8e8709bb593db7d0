#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// LoRA, and new tokens.
struct AdapterConfig {
  std::optional<int64_t> lora;
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  std::vector<std::string> lora_tokens;
  std::optional<double> lora_dropout;
  std::vector<std::string> lora_rank_pattern, lora_alpha_pattern;
  bool dora = false;
  std::vector<std::string> modules_to_save;
  std::vector<std::string> add_tokens;
  std::string base_dtype;
};

Options adapter_rows(AdapterConfig& config);

}  // namespace weft
