// Llama with biases on q, k and v, which no field of the config announces.
#include "weft/models/windows.h"

namespace weft {

Model make_qwen2(const Config& config) {
  Llama qwen(config.with_defaults(R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
      "max_position_embeddings": 32768, "sliding_window": 4096})"));
  qwen.qkv_bias = true;
  set_qwen_windows(qwen);
  return qwen.model();
}

}  // namespace weft
