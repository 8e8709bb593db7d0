#pragma once

#include "weft/train/data/training_data.h"
#include "weft/train/trainer.h"

namespace weft {

/// Gives DPO's pairs their log-probabilities under the starting model: those of validation, and those that the run
/// takes from place `first` of its samples on, up to `end`. They are kept in `folder` unless that is empty, and what is
/// there is not computed again. If any is computed, the trainer is left at its start. All ranks call it.
void fill_reference(Trainer& trainer, const TrainingPlan& plan, const TrainingData& data, int64_t first, int64_t end,
                    const fs::path& folder);

}  // namespace weft
