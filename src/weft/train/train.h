#pragma once

#include "weft/train/train_config.h"

namespace weft {

/// Runs a whole training job. Returns the last metrics, with the paths of what was written.
Json train(const TrainConfig& config);

}  // namespace weft
