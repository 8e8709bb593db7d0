// Megatron-LM's GPT and its hybrid with Mamba, for the mixes of their switches that no other family has. Weights are
// named as Llama's, DeepSeek's and Granite's.
#include <algorithm>

#include "weft/models/parts/decoder.h"
#include "weft/models/parts/latent_attention.h"
#include "weft/models/parts/layer_types.h"
#include "weft/models/parts/mixers.h"
#include "weft/ops/fill.h"
#include "weft/ops/map.h"
#include "weft/ops/norm.h"

namespace weft {
namespace {

Part megatron_attention(const Config& config, const Norm& norm, int64_t window, bool has_rope) {
  const bool has_norm = config.flag("qk_norm", false), has_bias = config.flag("linear_bias", true);
  if (config.has("kv_lora_rank")) {
    LatentAttention attention(config);
    attention.output.has_bias = has_bias;
    attention.norm = [](ModelBuilder&, const std::string&, Tensor x, const Dims&) { return x; };
    if (has_norm) attention.norm = norm;
    if (window > 0) config.refuse_field("sliding_window", "latent attention has no window; remove it");
    if (config.has("attention_sinks")) config.refuse_field("attention_sinks", "latent attention has none; remove it");
    return attention;
  }
  SelfAttention attention(config, SelfAttention::Turning::as_configured);
  attention.qkv.has_bias = config.flag("qkv_bias", true);
  attention.output.has_bias = has_bias;
  attention.has_sinks = config.flag("attention_sinks", false);
  attention.window = window;
  if (has_norm) attention.head_norm = norm;
  if (!has_rope) attention.rotary = {};
  return attention;
}

Mlp megatron_mlp(const Config& config, Mlp mlp) {
  mlp.is_gated = config.flag("gated_mlp", false);
  mlp.inner.has_bias = mlp.output.has_bias = config.flag("linear_bias", true);
  return mlp;
}

Mixture megatron_mixture(const Config& config) {
  Mixture mixture = read_mixture(config, 1, 1);
  if (config.text("scoring_func", "softmax") != "softmax")
    mixture = read_biased_mixture(config.with_count("n_routed_experts", mixture.experts));
  mixture.width = config.count("moe_intermediate_size", config.count("intermediate_size", 11008));
  mixture.routing.normalizes = config.flag("norm_topk_prob", true);
  mixture.scale = config.number("routed_scaling_factor", 1);
  mixture.is_gated = config.flag("gated_experts", true);
  mixture.has_biases = config.flag("expert_bias", false);
  if (config.has("swiglu_limit")) {
    if (config.number("swiglu_limit") != gate_limit) config.refuse_field("swiglu_limit", "Weft clamps only at 7");
    mixture.activation = Activation::clamped_silu;
  }
  if (config.flag("shared_expert_gate", false)) {
    mixture.shared = read_qwen_mixture(config).shared;
  } else if (const int64_t width = config.amount("shared_expert_intermediate_size", 0); width > 0) {
    mixture.shared = megatron_mlp(config, Mlp(config, width, {"mlp.shared_experts"}));
  }
  return mixture;
}

/// Unlike Granite's, it norms each group of heads by itself.
Mamba2 megatron_mamba(const Config& config) {
  Mamba2 mamba(config, config.count("mamba_n_heads", 128) * config.count("mamba_d_head", 64));
  mamba.activation = Activation::silu;
  mamba.norm = [](ModelBuilder& m, const std::string& prefix, Tensor x, const Dims& last) {
    const Tensor normed = rms_norm(x, fill(m.graph(), {last[1].size, last[2].size}, 1), 1e-5F);
    return normed * for_each_token(m, m.vector(prefix + "weight", last, 1), prefix + "weight", last);
  };
  return mamba;
}

Model make_megatron_gpt(const Config& config) {
  Decoder decoder(config);
  if (config.flag("layer_norm", true)) decoder.norm = layer_norm_part(config.number("rms_norm_eps", 1e-6));
  decoder.learned_positions = config.flag("learned_positions", true);
  const std::string pattern = config.text("hybrid_layer_pattern", "");
  if (config.has("hybrid_layer_pattern") &&
      (std::ssize(pattern) != decoder.layer_count || pattern.find_first_not_of("m*-e") != std::string::npos)) {
    config.refuse_field("hybrid_layer_pattern", "it must have one of M, *, - and E for each layer");
  }
  const std::vector<int64_t> without_rope = config.indices("layers_without_rope");
  for (const int64_t window : layer_windows(config, decoder.layer_count, config.count("sliding_window", 0))) {
    const int64_t layer = std::ssize(decoder.layers);
    const auto part = [&](char kind) -> Part {
      if (kind == 'm') return megatron_mamba(config);
      if (kind == 'e') return decoder.experts(megatron_mixture(config));
      if (kind == '-') return megatron_mlp(config, Mlp(config));
      return megatron_attention(config, decoder.norm, window,
                                !decoder.learned_positions && std::ranges::count(without_rope, layer) == 0);
    };
    if (pattern.empty()) {
      decoder.add_layer(part('*'), part(config.has("num_experts") && has_experts_in(config, layer) ? 'e' : '-'));
    } else {
      decoder.layers.push_back({decoder.residual("input_layernorm", part(pattern[layer]))});
    }
  }
  if (config.has("num_nextn_predict_layers")) decoder.add_mtp_layers(decoder.layers.back());
  return decoder.model();
}

}  // namespace

extern const Family megatron_gpt_family{
    "megatron_gpt",
    "MegatronGptForCausalLM",
    make_megatron_gpt,
    {decoder_keys, expert_keys,
     "layer_norm gated_mlp linear_bias qkv_bias qk_norm learned_positions layers_without_rope sliding_window "
     "layer_types attention_sinks q_lora_rank kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim "
     "gated_experts expert_bias swiglu_limit moe_intermediate_size norm_topk_prob mlp_only_layers scoring_func "
     "routed_scaling_factor n_group topk_group shared_expert_intermediate_size shared_expert_gate "
     "num_nextn_predict_layers hybrid_layer_pattern mamba_n_heads mamba_d_head mamba_n_groups mamba_d_state"},
    "intermediate_size"};

}  // namespace weft
