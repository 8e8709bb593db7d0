// The README.md of an export. It may be published, so it names no folder of the machine that trained.
#pragma once

#include <string>

#include "weft/checkpoint/checkpoint.h"
#include "weft/config/train_config.h"

namespace weft {

/// The names of a run's base and data, for its checkpoints to keep.
Json run_names(const TrainConfig& config);

bool started_pretrained(const Checkpoint& checkpoint);

std::string model_card(const Checkpoint& checkpoint, bool is_adapter);

}  // namespace weft
