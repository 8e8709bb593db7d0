// From the model's flags to a config.json.
#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/commands/megatron/parts.h"

namespace weft::megatron {
namespace {

/// Only silu comes with a gate.
std::string activation_of(Flags& flags) {
  if (flags.on("swiglu") + flags.on("squared-relu") + flags.on("quick-geglu") > 1)
    flags.refuse_flag(flags.has("swiglu") ? "swiglu" : "squared-relu",
                      "another flag also sets the activation; drop one");
  if (flags.on("swiglu") || flags.on("quick-geglu")) return "silu";
  if (flags.on("squared-relu")) return "relu2";
  // Megatron's fused kernel for a bias and GELU is the approximation with tanh.
  const bool is_fused = !flags.on("disable-bias-linear") && !flags.on("no-bias-gelu-fusion");
  return flags.on("openai-gelu") || is_fused ? "gelu_new" : "gelu";
}

/// The config of the family that has all of Megatron's switches.
Json general_config(Flags& flags, const Vocabulary& vocabulary) {
  const int64_t hidden = flags.size("hidden-size"), heads = flags.size("num-attention-heads");
  const int64_t groups = flags.on("group-query-attention") ? flags.size("num-query-groups", 1) : heads;
  if (heads % groups != 0) flags.refuse_flag("num-query-groups", "must divide --num-attention-heads");
  if (!flags.has("kv-channels") && hidden % heads != 0) {
    flags.refuse_flag("num-attention-heads", "must divide --hidden-size, unless --kv-channels is given");
  }
  const bool bias = !flags.on("disable-bias-linear");
  const std::string activation = activation_of(flags);
  const int64_t branches = nominal_layer_count(flags) * (hybrid_pattern(flags).empty() ? 2 : 1);
  const double init_std = flags.number("init-method-std").value_or(0.02);
  const int64_t positions = flags.size("max-position-embeddings");
  if (positions < sequence_length(flags))
    flags.refuse_flag("max-position-embeddings", "is below --seq-length; raise it");
  Json config = {
      {"model_type", "megatron_gpt"},
      {"vocab_size", vocabulary.size},
      {"hidden_size", hidden},
      {"intermediate_size", flags.size("ffn-hidden-size", flags.on("swiglu") ? 8 * hidden / 3 / 64 * 64 : 4 * hidden)},
      {"num_hidden_layers", layer_count(flags)},
      {"num_attention_heads", heads},
      {"num_key_value_heads", groups},
      {"head_dim", flags.size("kv-channels", hidden / heads)},
      {"max_position_embeddings", positions},
      {"hidden_act", activation},
      {"rms_norm_eps", flags.number("norm-epsilon").value_or(1e-5)},
      {"attention_dropout", flags.number("attention-dropout", 0.99).value_or(0.1)},
      {"initializer_range", init_std},
      {"tie_word_embeddings", !flags.on("untie-embeddings-and-output-weights")},
      {"megatron",
       {{"hidden_dropout", flags.number("hidden-dropout", 0.99).value_or(0.1)},
        {"output_initializer_range", init_std / std::sqrt(branches)}}},
      {"layer_norm", flags.choice("normalization", {"layernorm", "rmsnorm"}) == "layernorm"},
      {"learned_positions", position_type(flags) == "learned_absolute"},
      {"gated_mlp", activation == "silu"},
      {"linear_bias", bias},
      {"qkv_bias", flags.on("add-qkv-bias") || bias},
      {"qk_norm", flags.on("qk-layernorm")}};
  if (vocabulary.end_of_text) config["bos_token_id"] = config["eos_token_id"] = *vocabulary.end_of_text;
  return config;
}

void describe_hybrid(Flags& flags, Json& config) {
  const std::string pattern = hybrid_pattern(flags);
  const std::vector<std::string> spec = flags.list("spec");
  if (flags.has("spec") && (pattern.empty() ? spec != std::vector<std::string>{"local"}
                                            : spec.empty() || !spec[0].starts_with("megatron.core.models."))) {
    flags.refuse_flag("spec",
                      "Weft runs no Python of a model; describe it by flags, a hybrid by --hybrid-layer-pattern");
  }
  if (pattern.empty()) return;
  const int64_t head_size = flags.size("mamba-head-dim", 64);
  config.update({{"hybrid_layer_pattern", pattern},
                 {"mamba_n_heads", flags.size("mamba-num-heads", 2 * flags.size("hidden-size") / head_size)},
                 {"mamba_d_head", head_size},
                 {"mamba_n_groups", flags.size("mamba-num-groups", 8)},
                 {"mamba_d_state", flags.size("mamba-state-dim", 128)}});
}

}  // namespace

Json translate_model(Flags& flags, const Vocabulary& vocabulary, Json& run) {
  Json config = general_config(flags, vocabulary);
  if (const int64_t depth = flags.whole("mtp-num-layers", 0, 16).value_or(0); depth > 0) {
    config["num_nextn_predict_layers"] = depth;
    run["mtp-loss"] = flags.number("mtp-loss-scaling-factor").value_or(0.1);
  }
  describe_attention(flags, config);
  describe_hybrid(flags, config);
  describe_experts(flags, config, run);
  config = in_known_family(config);
  if (config["model_type"] == "megatron_gpt")
    flags.note("hidden-size", "Weft exports this mix of layers as megatron_gpt, which transformers does not load");
  return config;
}

}  // namespace weft::megatron
