// A run that begins with another's checkpoint, under --resume-from. It only ever reads the other run.
#pragma once

#include "weft/checkpoint/checkpoint.h"
#include "weft/config/train_config.h"
#include "weft/train/state/run_state.h"

namespace weft {

/// The checkpoint of --resume-from, of which each of the `verifiers` has verified a part.
Checkpoint open_origin(const TrainConfig& config, const Verifiers& verifiers);

/// Turns the state of that checkpoint into the branch's.
void begin_branch(RunState& state, const TrainConfig& config);

/// Refuses the state of a checkpoint in --out, unless that run is the branch that --resume-from asks for.
void check_is_same_branch(const RunState& state, const TrainConfig& config);

/// Gives the branch the other run's metrics.jsonl, if it is still there, so that its curves start at step 1.
void copy_origin_metrics(const TrainConfig& config, int64_t step);

}  // namespace weft
