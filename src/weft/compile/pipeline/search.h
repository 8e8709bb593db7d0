#pragma once

#include "weft/compile/pipeline/schedule.h"

namespace weft {

/// Searches for the quickest lists under the limit on activations. Stage r is on rank r.
Schedule search_schedule(const ScheduleOptions& options);

}  // namespace weft
