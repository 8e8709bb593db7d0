#pragma once

#include "weft/runtime/generator.h"
#include "weft/train/observer.h"

namespace weft {

/// Prints the model's answers to --val-prompts after each validation.
std::unique_ptr<RunObserver> answer_val_prompts(const RunView& run, Generator& generator);

}  // namespace weft
