// What to say about a name that is no option.
#pragma once

#include <cstdint>
#include <string>

#include "weft/config/option.h"

namespace weft {

/// Where the name was written, which decides how options are spelled in the message.
enum class Spelling : uint8_t { flag, run_file, python };

/// Refuses. Names our option for one of TRL's or transformers', or else the one that is a single slip away.
[[noreturn]] void refuse_unknown_option(const Options& options, const std::string& name, const std::string& place,
                                        Spelling spelling);

}  // namespace weft
