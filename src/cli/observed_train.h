#pragma once

#include "command.h"
#include "weft/train/observer.h"

namespace weft {

/// `train`, with one more observer of its run.
Command observed_train_command(const MakeObserver& observer);

}  // namespace weft
