#pragma once

#include <vector>

#include "weft/base/json.h"

namespace weft {

/// The folder if it is a run, and else the runs below it, by name. Refuses if there is none.
std::vector<fs::path> find_runs(const fs::path& folder);

/// What the page shows of a run's folder. The run may be going, or lack any of its files but one. What is damaged is
/// left out, and named in `notes`.
Json summarize_run(const fs::path& folder);

}  // namespace weft
