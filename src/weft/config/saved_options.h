// A run goes on as it began: a resume takes the options that it is not given from its checkpoint.
#pragma once

#include "weft/base/file.h"
#include "weft/config/train_config.h"

namespace weft {

/// What a checkpoint keeps of the resolved options: those about the data, the maths and saving, but not the layout.
Json options_to_save(TrainConfig config);

/// Those of the newest checkpoint in a run's folder that opens. Empty if there is none.
Json read_saved_options(const fs::path& run);

/// The same for the checkpoint that the run goes on from: its own newest, or else that of --resume-from.
Json options_to_inherit(const TrainConfig& config);

/// Sets those that were not given, unless they go with one that was given another value.
void inherit_options(const Json& saved, TrainConfig& config);

}  // namespace weft
