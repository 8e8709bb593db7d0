#pragma once

#include <string_view>

#include "weft/train/job/training_plan.h"

namespace weft {

/// Is in each message about a run that diverged, which says by itself what is kept.
inline constexpr std::string_view divergence_cure = "try a lower --lr or a longer --warmup";

/// Names the checkpoint of `sound_step`, if the run has it.
[[noreturn]] void fail_diverged(const fs::path& run, int64_t step, std::string_view fault, int64_t sound_step);

/// Fails if the run's last loss is far above both its first and that of a uniform guess.
void check_final_loss(const TrainingPlan& plan, int64_t step, double loss, int64_t sound_step);

}  // namespace weft
