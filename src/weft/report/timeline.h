#pragma once

#include "weft/base/json.h"

namespace weft {

/// The last step of a trace, in a size that a page can draw however large the file is. Times are in milliseconds.
///
/// Each of `ranks` has `totals` by kind of work. The first few also have `spans` and `flights` as
/// [begin, end, kind, label], and `memory` as [time, bytes] beside the constant `state_bytes`. `by_name` has the mean
/// rank's time in each kernel and transfer.
Json read_timeline(const fs::path& path);

}  // namespace weft
