// Mistral with experts in every layer.
#include "weft/models/llama.h"

namespace weft {

Model make_mixtral(const Config& config) {
  if (config.number("router_jitter_noise", 0) > 0) {
    config.refuse_field("router_jitter_noise", "Weft adds no noise to the experts' input; set it to 0");
  }
  const bool has_theta = config.has("rope_theta") || config.section("rope_parameters").has("rope_theta");
  Llama mixtral((has_theta ? config : config.with_number("rope_theta", 1e6))
                    .with_defaults(R"({"intermediate_size": 14336, "num_key_value_heads": 8,
                        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5})"));
  mixtral.mixture = read_mixture(config, 8, 2);
  mixtral.mixture.width = mixtral.mlp[0].size;
  mixtral.mixture.routing.normalizes = true;
  mixtral.mixture.names = {.layer = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"};
  for (Llama::Layer& layer : mixtral.layers) layer = {.window = config.count("sliding_window", 0), .has_experts = true};
  // Transformers 4 reads only this name.
  mixtral.config = mixtral.config.with_count("num_local_experts", mixtral.mixture.experts);
  return mixtral.model();
}

}  // namespace weft
