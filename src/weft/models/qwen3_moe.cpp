// Qwen3 with many narrow experts, in all layers or in some.
#include <algorithm>

#include "weft/models/llama.h"

namespace weft {

Model make_qwen3_moe(const Config& config) {
  Llama qwen(config.with_defaults(R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
      "num_hidden_layers": 24, "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096})"));
  qwen.qkv_bias = qwen.output_bias = config.flag("attention_bias", false);
  qwen.head_norms = true;
  qwen.mixture = read_mixture(config, 128, 8);
  qwen.mixture.width = config.count("moe_intermediate_size", 768);
  qwen.mixture.routing.normalizes = config.flag("norm_topk_prob", false);

  const int64_t window = config.flag("use_sliding_window", false) ? qwen.config.count("sliding_window", 0) : 0;
  const int64_t sparse_step = config.count("decoder_sparse_step", 1);
  const std::vector<int64_t> dense_layers = config.indices("mlp_only_layers");
  for (int64_t index = 0; index < std::ssize(qwen.layers); ++index) {
    qwen.layers[index] = {window, (index + 1) % sparse_step == 0 && std::ranges::count(dense_layers, index) == 0};
  }
  // Transformers 4 reads only this name.
  qwen.config = qwen.config.with_count("num_experts", qwen.mixture.experts);
  return qwen.model();
}

}  // namespace weft
