// Llama with a norm on each head's queries and keys.
#include "weft/models/windows.h"

namespace weft {

Model make_qwen3(const Config& config) {
  Llama qwen(config.with_defaults(R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
      "head_dim": 128, "max_position_embeddings": 32768, "sliding_window": 4096})"));
  qwen.qkv_bias = qwen.output_bias = config.flag("attention_bias", false);
  qwen.head_norms = true;
  set_qwen_windows(qwen);
  return qwen.model();
}

}  // namespace weft
