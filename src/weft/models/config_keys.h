#pragma once

#include <span>
#include <string>
#include <vector>

#include "weft/models/config.h"

namespace weft {

/// Those that the config's family may have, and those of its RoPE settings.
std::vector<std::string> config_keys(const Config& config);
std::vector<std::string> rope_keys();
/// Empty if none is near.
std::string nearest_config_key(const std::string& key, std::span<const std::string> known);

/// For a config that a person wrote, where a slip would train another model than was meant: refuses a key that its
/// family does not have, and a missing size.
void check_own_config(const Config& config);

}  // namespace weft
