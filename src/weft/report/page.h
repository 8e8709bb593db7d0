#pragma once

#include <string>
#include <string_view>

#include "weft/base/json.h"

namespace weft {

/// A page that needs nothing beside it. `runs` is a list of what summarize_run gives.
std::string report_page(const Json& runs);

/// The files of page/ and the plotting library, which cmake/ReportPage.cmake joins.
std::string_view empty_page();

}  // namespace weft
