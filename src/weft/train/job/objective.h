// What --objective means for a plan. Until the data is open, rows and prompts are as long as --seq allows.
#pragma once

#include <optional>

#include "weft/compile/generation.h"
#include "weft/config/train_config.h"
#include "weft/objectives/objective.h"

namespace weft {

/// Refuses the options that the objective has no use for, and fills in its defaults that need no model.
void resolve_objective(TrainConfig& config);
/// Once --seq is known.
void resolve_prompt_sharing(TrainConfig& config, const Model& model);

/// Whether the reference of a KL term is a frozen copy of the starting model. Under a new LoRA the base serves.
bool needs_own_copy(const TrainConfig& config);
Objective make_objective(const TrainConfig& config);

/// Of a row of the compiled graphs.
int64_t row_tokens(const TrainConfig& config);
/// Nothing unless the run generates.
std::optional<GenerationSettings> generation_settings(const TrainConfig& config, const Model& model);

}  // namespace weft
