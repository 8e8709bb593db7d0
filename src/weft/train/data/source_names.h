#pragma once

#include <string>
#include <vector>

#include "weft/config/train_config.h"

namespace weft {

/// What the metrics call each path: its last part, or more if that would not tell them apart.
std::vector<std::string> source_names(const std::vector<std::string>& paths);
/// Of the sources that a blend takes from. None without --weights.
std::vector<std::string> blend_names(const TrainConfig& config);

}  // namespace weft
