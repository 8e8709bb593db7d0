#pragma once

#include "weft/train/grpo/rollouts.h"
#include "weft/train/observer.h"

namespace weft {

/// For rank 0: appends each step's completions to rollouts.jsonl. It first drops the lines of steps that will run
/// again.
std::unique_ptr<RunObserver> log_rollouts(const RunView& run, const Rollouts& rollouts);

}  // namespace weft
