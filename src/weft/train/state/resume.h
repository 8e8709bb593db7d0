#pragma once

#include <optional>

#include "weft/train/data/training_data.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/state/run_state.h"
#include "weft/transfer/communicator.h"

namespace weft {

/// The weights that the run started from, and all that decides which samples a step takes. Keys are options' names.
Json run_identity(const TrainingPlan& plan, uint64_t data_fingerprint);

/// What a checkpoint records beside tensors.
Json checkpoint_state(const TrainConfig& config, const Json& identity, const RunState& state);
RunState read_run_state(const Checkpoint& checkpoint);

/// Refuses names in --allow-change that could have no effect.
void check_allowed_changes(TrainConfig config);

struct ResumePoint {
  Checkpoint checkpoint;
  RunState state;
  /// Whether the checkpoint is that of --resume-from.
  bool is_origin = false;
};

/// The checkpoint to go on from, if there is one: the last in --out, or else that of --resume-from. Refuses one that
/// another model or other samples made, unless
/// --allow-change names what differs. The `peers` share the work of verifying it.
std::optional<ResumePoint> find_resume_point(const TrainingPlan& plan, const TrainingData& data, const Json& identity,
                                             Communicator& peers);

}  // namespace weft
