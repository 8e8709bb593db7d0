#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/models/config.h"

namespace weft {

/// The one preset that has no tokenizer of its own, and so takes its vocabulary from the one that is given.
inline constexpr std::string_view tiny_preset = "tiny";

std::vector<std::string> preset_names();
std::optional<Config> find_preset(std::string_view name);

}  // namespace weft
