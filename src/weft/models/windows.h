// Sliding windows in config.json.
#pragma once

#include "weft/models/llama.h"

namespace weft {

/// Gives `sliding_window` to the layers that `layer_types` marks, or to all if there is no such list.
void set_windows(Llama& llama);

/// In Qwen2 and Qwen3 it counts only with `use_sliding_window`, and by default from layer `max_window_layers` on.
void set_qwen_windows(Llama& llama);

}  // namespace weft
