// Megatron-LM's GPT, for the mixes of its switches that no family of transformers has. Weights are named as Llama's.
#include <algorithm>

#include "weft/models/windows.h"

namespace weft {

Model make_megatron_gpt(const Config& config) {
  Llama gpt(config);
  gpt.layer_norms = config.flag("layer_norm", true);
  gpt.gated_mlp = config.flag("gated_mlp", false);
  gpt.output_bias = gpt.mlp_bias = config.flag("linear_bias", true);
  gpt.qkv_bias = config.flag("qkv_bias", true);
  gpt.head_norms = config.flag("qk_norm", false);
  if (config.flag("learned_positions", true)) gpt.frequencies.clear();
  set_windows(gpt);
  if (config.has("num_experts")) {
    gpt.mixture = read_mixture(config, 1, 1);
    gpt.mixture.width = config.count("moe_intermediate_size", gpt.mlp[0].size);
    gpt.mixture.routing.normalizes = config.flag("norm_topk_prob", true);
    const std::vector<int64_t> dense_layers = config.indices("mlp_only_layers");
    for (int64_t index = 0; index < std::ssize(gpt.layers); ++index) {
      gpt.layers[index].has_experts = std::ranges::count(dense_layers, index) == 0;
    }
  }
  return gpt.model();
}

}  // namespace weft
