#pragma once

#include "weft/train/observer.h"
#include "weft/train/train_config.h"

namespace weft {

/// Runs a whole training job. Returns the last metrics, with the paths of what was written, and with `stopped` if a
/// signal or an observer ended it early. In a job that a launcher has started, every rank but the first returns null.
Json train(TrainConfig config, const MakeObserver& observer = {});

}  // namespace weft
