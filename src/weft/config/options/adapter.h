#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// LoRA.
struct AdapterConfig {
  std::optional<int64_t> lora;
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  std::vector<std::string> lora_tokens;
  std::string base_dtype;
};

Options adapter_rows(AdapterConfig& config);

}  // namespace weft
