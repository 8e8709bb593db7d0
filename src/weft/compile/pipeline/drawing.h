// A schedule as a picture: a row for each rank, with time running to the right.
#pragma once

#include <string>
#include <string_view>

#include "weft/compile/pipeline/schedule.h"
#include "weft/compile/pipeline/timeline.h"

namespace weft {

/// The rows fit into `width` columns. A legend follows them.
std::string draw_schedule_text(const Schedule& schedule, const Timeline& timeline, int width, bool colour);

std::string draw_schedule_svg(const Schedule& schedule, const Timeline& timeline, std::string_view title);

}  // namespace weft
