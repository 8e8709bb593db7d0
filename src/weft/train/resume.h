#pragma once

#include <optional>

#include "weft/train/plan.h"

namespace weft {

/// What a checkpoint records beside tensors: the weights that the run started from, and all that decides which samples
/// a step takes.
Json run_identity(const TrainingPlan& plan, uint64_t data_fingerprint);

/// The checkpoint to go on from, if there is one. Refuses one that another model or other samples made.
std::optional<Checkpoint> find_resume_point(const TrainingPlan& plan, const Json& identity);

}  // namespace weft
