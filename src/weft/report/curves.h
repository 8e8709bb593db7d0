#pragma once

#include <functional>
#include <string>

#include "weft/base/json.h"

namespace weft {

/// From metrics.jsonl: `last`, each field's last number; `median`; and `curves`, each field's points as [step, value].
/// In a long run a point is [step, mean, least, most] of several steps, so that spikes still show.
Json read_curves(const fs::path& path, const std::function<void(const std::string&)>& complain);

}  // namespace weft
