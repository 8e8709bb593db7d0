#pragma once

#include "weft/base/json.h"

namespace weft {

/// Of a list of what summarize_run gives:
/// - `options`, those in which the runs differ, with each key of --set as "set KEY";
/// - `ranked_by`, the result that says which run is better;
/// - `runs`, each with its `name`, its values of those `options`, its last results, and whether it is `finished`;
/// - `best`, for each count of parameters in rising order, the name of the best run that has it.
Json compare_runs(const Json& summaries);

}  // namespace weft
