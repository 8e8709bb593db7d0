// Schedules as text. docs/schedules.md describes the format.
#pragma once

#include <string>
#include <string_view>

#include "weft/base/file.h"
#include "weft/compile/pipeline/schedule.h"

namespace weft {

/// "F", "B", "W" or "BW".
std::string_view work_letters(Work work);

/// "F2.5" is the forward of stage 2 for micro-batch 5.
std::string call_name(const StageCall& call);

std::string schedule_text(const Schedule& schedule);

/// The result has passed `check_schedule`.
Schedule read_schedule(const fs::path& path);

}  // namespace weft
