#pragma once

#include <span>
#include <string>

#include "weft/models/config.h"

namespace weft {

/// Applies the KEY=VALUE words of --set in turn. A key may be dotted, and a value is JSON or else text. Refuses a key
/// that neither the config nor its family has.
Config with_changes(const Config& config, std::span<const std::string> changes);

}  // namespace weft
