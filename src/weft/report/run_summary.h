#pragma once

#include "weft/base/json.h"

namespace weft {

/// What the page shows of a run's folder. The run may be going, or lack any of its files but one. What is damaged is
/// left out, with a warning and a note for the page.
Json summarize_run(const fs::path& folder);

}  // namespace weft
