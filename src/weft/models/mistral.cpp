// Llama with a sliding window.
#include "weft/models/windows.h"

namespace weft {

Model make_mistral(const Config& config) {
  Llama mistral(config.with_defaults(R"({"intermediate_size": 14336, "num_key_value_heads": 8,
      "max_position_embeddings": 131072, "sliding_window": 4096})"));
  set_windows(mistral);
  return mistral.model();
}

}  // namespace weft
