// Megatron builds any mix of its switches. Where the mix is one of transformers' families, the config names that.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/commands/megatron/parts.h"

namespace weft::megatron {
namespace {

using Keys = std::initializer_list<const char*>;

/// Whether the config has none of the keys that only some families know, but for those `allowed`.
bool has_only(const Json& c, Keys allowed) {
  const Keys special = {"hybrid_layer_pattern",
                        "layers_without_rope",
                        "layer_types",
                        "attention_sinks",
                        "kv_lora_rank",
                        "partial_rotary_factor",
                        "num_nextn_predict_layers",
                        "num_experts",
                        "expert_bias",
                        "swiglu_limit",
                        "scoring_func",
                        "routed_scaling_factor",
                        "shared_expert_intermediate_size",
                        "shared_expert_gate"};
  return std::ranges::none_of(
      special, [&](std::string_view key) { return c.contains(key) && std::ranges::count(allowed, key) == 0; });
}

void rename_key(Json& config, const char* from, const char* to) {
  const Json value = config[from];
  config.erase(from);
  config[to] = value;
}

bool is_gpt2(const Json& c) {
  const auto on = [&](const char* key) { return c[key].get<bool>(); };
  return has_only(c, {}) && on("layer_norm") && on("learned_positions") && on("linear_bias") && !on("gated_mlp") &&
         !on("qk_norm") && c["sliding_window"].is_null() && c["num_key_value_heads"] == c["num_attention_heads"] &&
         c["hidden_size"] == c["head_dim"].get<int64_t>() * c["num_attention_heads"].get<int64_t>();
}

Json as_gpt2(const Json& c) {
  Json config = {{"model_type", "gpt2"},
                 {"vocab_size", c["vocab_size"]},
                 {"n_embd", c["hidden_size"]},
                 {"n_inner", c["intermediate_size"]},
                 {"n_layer", c["num_hidden_layers"]},
                 {"n_head", c["num_attention_heads"]},
                 {"n_positions", c["max_position_embeddings"]},
                 {"activation_function", c["hidden_act"]},
                 {"layer_norm_epsilon", c["rms_norm_eps"]},
                 {"embd_pdrop", c["megatron"]["hidden_dropout"]},
                 {"resid_pdrop", c["megatron"]["hidden_dropout"]},
                 {"attn_pdrop", c["attention_dropout"]}};
  for (const char* key : {"initializer_range", "tie_word_embeddings", "bos_token_id", "eos_token_id"}) {
    if (c.contains(key)) config[key] = c[key];
  }
  return config;
}

bool is_deepseek_v3(const Json& c) {
  if (!has_only(c, {"kv_lora_rank", "num_nextn_predict_layers", "num_experts", "scoring_func", "routed_scaling_factor",
                    "shared_expert_intermediate_size"}) ||
      !c.contains("scoring_func") || !c.contains("shared_expert_intermediate_size"))
    return false;
  const Json& dense = c["mlp_only_layers"];
  // Transformers has this epsilon in the norms of the latents, whatever the config says.
  return c["qk_norm"] == true && c["rms_norm_eps"] == 1e-6 && (dense.empty() || dense.back() == dense.size() - 1) &&
         c["shared_expert_intermediate_size"].get<int64_t>() % c["moe_intermediate_size"].get<int64_t>() == 0;
}

bool is_gpt_oss(const Json& c) {
  return has_only(c, {"layer_types", "attention_sinks", "num_experts", "expert_bias", "swiglu_limit"}) &&
         c.contains("attention_sinks") && c.contains("expert_bias") && c["norm_topk_prob"] == true &&
         c["qk_norm"] == false && c.contains("layer_types");
}

/// Empty if transformers has no such family.
std::string llama_like_family(const Json& c) {
  const auto on = [&](const char* key) { return c[key].get<bool>(); };
  const bool experts = c.contains("num_experts"), window = !c["sliding_window"].is_null();
  if (on("learned_positions")) return "";
  if (c["hidden_act"] == "relu2" && !window && !on("qk_norm") && on("qkv_bias") == on("linear_bias")) {
    if (on("layer_norm")) return has_only(c, {"partial_rotary_factor"}) ? "nemotron" : "";
    return has_only(c, {}) ? "arcee" : "";
  }
  if (on("layer_norm") || !on("gated_mlp")) return "";
  if (c.contains("kv_lora_rank")) return is_deepseek_v3(c) ? "deepseek_v3" : "";
  if (c.contains("swiglu_limit")) return is_gpt_oss(c) ? "gpt_oss" : "";
  if (!has_only(c, {"num_experts"})) return "";
  if (on("qk_norm")) return on("qkv_bias") || window ? "" : (experts ? "qwen3_moe" : "qwen3");
  if (on("qkv_bias")) return experts || window ? "" : (on("linear_bias") ? "llama" : "qwen2");
  if (!experts) return window ? "mistral" : "llama";
  return on("norm_topk_prob") && c["mlp_only_layers"].empty() ? "mixtral" : "";
}

void respell_for_deepseek(Json& config) {
  rename_key(config, "num_experts", "n_routed_experts");
  config["first_k_dense_replace"] = config["mlp_only_layers"].size();
  config["n_shared_experts"] =
      config["shared_expert_intermediate_size"].get<int64_t>() / config["moe_intermediate_size"].get<int64_t>();
  for (const char* key : {"n_group", "topk_group"}) config[key] = config.value(key, 1);
  config["routed_scaling_factor"] = config.value("routed_scaling_factor", 1.0);
  config["num_nextn_predict_layers"] = config.value("num_nextn_predict_layers", 0);
  for (const char* key : {"mlp_only_layers", "shared_expert_intermediate_size", "scoring_func"}) config.erase(key);
}

Json as_family(Json config, const std::string& family) {
  config["model_type"] = family;
  if (family == "llama" || family == "arcee" || family == "nemotron")
    config["attention_bias"] = config["mlp_bias"] = config["linear_bias"].get<bool>();
  if (family == "nemotron") {
    rename_key(config, "rms_norm_eps", "norm_eps");
    config["partial_rotary_factor"] = config.value("partial_rotary_factor", 1.0);
  }
  if (family == "mixtral" || family == "gpt_oss") {
    rename_key(config, "moe_intermediate_size", "intermediate_size");
    rename_key(config, "num_experts", "num_local_experts");
    for (const char* key : {"norm_topk_prob", "mlp_only_layers", "attention_sinks", "expert_bias"}) config.erase(key);
  }
  // Its default is YaRN.
  if (family == "gpt_oss" && !config.contains("rope_scaling")) config["rope_parameters"] = {{"rope_type", "default"}};
  if (family == "deepseek_v3") respell_for_deepseek(config);
  for (const char* key : {"layer_norm", "learned_positions", "gated_mlp", "linear_bias", "qkv_bias", "qk_norm"}) {
    config.erase(key);
  }
  if (config["sliding_window"].is_null()) config.erase("sliding_window");
  return config;
}

}  // namespace

Json in_known_family(const Json& config) {
  if (is_gpt2(config)) return as_gpt2(config);
  const std::string family = llama_like_family(config);
  return family.empty() ? config : as_family(config, family);
}

}  // namespace weft::megatron
