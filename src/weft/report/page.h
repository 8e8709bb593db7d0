#pragma once

#include <string>
#include <string_view>

#include "weft/base/json.h"

namespace weft {

/// A page that needs nothing beside it. `runs` is a list of what summarize_run gives, and `comparison` what
/// compare_runs makes of it. Unless `reload_s` is 0, the page reloads itself that often.
std::string report_page(const Json& runs, const Json& comparison, double reload_s);

/// The files of page/ and the plotting library, which cmake/ReportPage.cmake joins.
std::string_view empty_page();

}  // namespace weft
