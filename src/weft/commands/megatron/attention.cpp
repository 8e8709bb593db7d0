// Positions, windows and latent attention.
#include <nlohmann/json.hpp>
#include <numeric>

#include "weft/commands/megatron/parts.h"
#include "weft/models/parts/rope_config.h"

namespace weft::megatron {
namespace {

/// Latent attention reads none of the --yarn flags, and --enable-gpt-oss overrides all.
Json yarn_of(Flags& flags, bool is_latent) {
  if (!is_latent && flags.on("enable-gpt-oss"))
    return {{"rope_type", "yarn"}, {"factor", 32.0}, {"original_max_position_embeddings", 131072}, {"truncate", false}};
  const double factor = flags.number("rotary-scaling-factor").value_or(1), own = flags.number("mscale").value_or(1),
               of_all = flags.number("mscale-all-dim").value_or(0);
  Json yarn = {{"rope_type", "yarn"},
               {"factor", factor},
               {"original_max_position_embeddings", 4096},
               {"attention_factor", yarn_gain(factor, own) / yarn_gain(factor, of_all)}};
  if (is_latent) {
    yarn.update({{"mscale", own}, {"mscale_all_dim", of_all}});
    return yarn;
  }
  yarn.update({{"original_max_position_embeddings", flags.size("yarn-original-max-position-embeddings", 4096)},
               {"beta_fast", flags.number("yarn-beta-fast").value_or(32)},
               {"beta_slow", flags.number("yarn-beta-slow").value_or(1)},
               {"truncate",
                flags.on("yarn-correction-range-round-to-int") || !flags.on("no-yarn-correction-range-round-to-int")}});
  return yarn;
}

void describe_rope(Flags& flags, bool is_latent, bool is_yarn, Json& config) {
  config["rope_theta"] = flags.number("rotary-base").value_or(10000);
  if (const double share = flags.number("rotary-percent", 1).value_or(1); share != 1) {
    if (is_latent || is_yarn) flags.refuse_flag("rotary-percent", "does not go with YaRN or latent attention; drop it");
    config["partial_rotary_factor"] = share;
  }
  if (is_yarn) {
    if (const Json yarn = yarn_of(flags, is_latent); yarn["factor"] != 1) config["rope_scaling"] = yarn;
  } else if (is_latent) {
    if (yarn_gain(flags.number("rotary-scaling-factor").value_or(1), flags.number("mscale-all-dim").value_or(0)) != 1)
      flags.refuse_flag("mscale-all-dim", "Weft scales the scores only under YaRN; give --rope-type yarn, or drop it");
  } else if (flags.on("use-rope-scaling")) {
    if (flags.has("rotary-seq-len-interpolation-factor")) {
      flags.refuse_flag("use-rope-scaling", "Weft scales RoPE in one way at a time; drop the interpolation factor");
    }
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", flags.number("rope-scaling-factor").value_or(8)},
                              {"low_freq_factor", 1.0},
                              {"high_freq_factor", 4.0},
                              {"original_max_position_embeddings", 8192}};
  } else if (const std::optional<double> factor = flags.number("rotary-seq-len-interpolation-factor")) {
    config["rope_scaling"] = {{"rope_type", "linear"}, {"factor", *factor}};
  }
}

/// Megatron counts the keys before a query, and transformers the query's own too.
Json window_of(Flags& flags) {
  std::string window = flags.text("window-size").value_or("-1,0");
  std::erase_if(window, [](char letter) { return letter == '(' || letter == ')' || letter == ' '; });
  const double before = window.ends_with(",0") ? parse_number(window.substr(0, window.size() - 2)).value_or(-2) : -2;
  if (before < -1 || before > 1e7) flags.refuse_flag("window-size", "Weft's attention is causal; give it as 4095,0");
  return before < 0 ? Json() : Json(static_cast<int64_t>(before) + 1);
}

void describe_windows(Flags& flags, Json& config) {
  config["sliding_window"] = window_of(flags);
  if (config["sliding_window"].is_null() || !flags.has("window-attn-skip-freq")) return;
  config["layer_types"] = std::vector<std::string>(layer_count(flags), "full_attention");
  const auto slides = [](int64_t layer, int64_t period) { return (layer + 1) % period != 0; };
  for (const int64_t layer : layers_where(flags, "window-attn-skip-freq", true, slides))
    config["layer_types"][layer] = "sliding_attention";
}

void describe_latents(Flags& flags, Json& config) {
  for (const char* name : {"group-query-attention", "rotary-interleaved", "no-rope-freq"}) {
    if (flags.has(name)) flags.refuse_flag(name, "does not go with --multi-latent-attention; drop it");
  }
  config.update({{"q_lora_rank", flags.has("q-lora-rank") ? Json(flags.size("q-lora-rank")) : Json()},
                 {"kv_lora_rank", flags.size("kv-lora-rank", 32)},
                 {"qk_nope_head_dim", flags.size("qk-head-dim", 128)},
                 {"qk_rope_head_dim", flags.size("qk-pos-emb-head-dim", 64)},
                 {"v_head_dim", flags.size("v-head-dim", 128)}});
  config.erase("head_dim");
}

}  // namespace

std::string position_type(Flags& flags) {
  const std::string type = flags.choice("position-embedding-type", {"learned_absolute", "rope", "yarn", "none"});
  if (flags.on("enable-gpt-oss")) return "yarn";
  return flags.on("use-rotary-position-embeddings") ? "rope" : type;
}

void describe_attention(Flags& flags, Json& config) {
  const std::string type = position_type(flags);
  if (flags.on("no-position-embedding") && type == "learned_absolute") {
    flags.refuse_flag("no-position-embedding", "is deprecated; add --position-embedding-type rope or none");
  }
  describe_windows(flags, config);
  if (flags.choice("softmax-type", {"vanilla", "learnable"}) == "learnable") config["attention_sinks"] = true;
  if (flags.on("multi-latent-attention")) {
    describe_latents(flags, config);
    return describe_rope(flags, true, flags.choice("rope-type", {"yarn", "rope"}) == "yarn", config);
  }
  flags.choice("rope-type", {"rope"});
  if (type == "learned_absolute") return;
  std::vector<int64_t> without_rope;
  if (type == "none") {
    without_rope.resize(layer_count(flags));
    std::iota(without_rope.begin(), without_rope.end(), 0);
  } else {
    describe_rope(flags, false, type == "yarn", config);
    const auto lacks = [](int64_t layer, int64_t period) { return (layer + 1) % period == 0; };
    if (flags.has("no-rope-freq")) without_rope = layers_where(flags, "no-rope-freq", true, lacks);
  }
  if (!without_rope.empty()) config["layers_without_rope"] = without_rope;
}

}  // namespace weft::megatron
