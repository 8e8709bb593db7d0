// The defaults that depend on how much data there is. None depends on the layout.
#pragma once

#include <span>

#include "weft/load/dataset.h"
#include "weft/train/job/training_plan.h"

namespace weft {

/// Settles --val-fraction, --seq, --batch and --lora-tokens, and plans again if the program changes with them.
void suit_plan_to_data(TrainingPlan& plan, std::span<const Dataset> training, std::span<const Dataset> validation);

/// The same for so many pairs or prompts, but without --seq, and without planning again.
void suit_options_to_examples(TrainingPlan& plan, int64_t examples);

/// Settles --steps, --epochs, --warmup and --eval-every, for data of `epoch` samples, of which `examples` are chats.
/// Returns how many samples the run takes. The last step may have room for more.
int64_t resolve_length(TrainingPlan& plan, int64_t epoch, int64_t examples);

}  // namespace weft
