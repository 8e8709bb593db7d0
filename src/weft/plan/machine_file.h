// A Machine as a TOML file, and the profiles that come with Weft.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/plan/machine.h"

namespace weft {

/// Refuses a damaged text, an unknown key or version, and a figure out of range. `source` names the file in errors.
Machine parse_machine(std::string_view text, const std::string& source);
std::string machine_text(const Machine& machine);

std::vector<std::string> shipped_machine_names();
std::optional<std::string_view> shipped_machine_text(std::string_view name);

}  // namespace weft
