#pragma once

#include <functional>

#include "weft/train/data/training_data.h"
#include "weft/train/trainer.h"

namespace weft {

/// Gives DPO's pairs their log-probabilities under the starting model: those of validation, and those that the run
/// takes from place `first` of its samples on, up to `end`. They are kept in `folder` unless that is empty, and what is
/// there is not computed again. If any is computed, the trainer is left at its start. All ranks call it.
/// Once any of them `wants_stop` it keeps what it has, and no step may follow.
void fill_reference(Trainer& trainer, const TrainingPlan& plan, const TrainingData& data, int64_t first, int64_t end,
                    const fs::path& folder, const std::function<bool()>& wants_stop = {});

}  // namespace weft
