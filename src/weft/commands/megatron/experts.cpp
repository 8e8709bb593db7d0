#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/commands/megatron/parts.h"

namespace weft::megatron {
namespace {

void describe_groups(Flags& flags, int64_t per_token, Json& config) {
  const int64_t groups = flags.size("moe-router-num-groups", 1), chosen = flags.size("moe-router-group-topk", groups);
  if (chosen == groups) return;
  if (!config.contains("scoring_func"))
    flags.refuse_flag("moe-router-group-topk", "Weft has groups only with --moe-router-score-function sigmoid");
  // That is how many of a group's best experts Megatron adds up.
  if (per_token / chosen != 2) {
    flags.refuse_flag(
        "moe-router-group-topk",
        "Weft scores a group by its two best experts, as DeepSeek-V3 does; give half of --moe-router-topk");
  }
  config.update({{"n_group", groups}, {"topk_group", chosen}});
}

void describe_router(Flags& flags, Json& config, Json& run) {
  const int64_t per_token = flags.size("moe-router-topk", 2);
  const bool moves_bias = flags.on("moe-router-enable-expert-bias");
  config["num_experts_per_tok"] = per_token;
  if (flags.choice("moe-router-score-function", {"softmax", "sigmoid"}) == "sigmoid") {
    config.update({{"scoring_func", "sigmoid"}, {"norm_topk_prob", per_token > 1}});
    run["router-bias-rate"] = moves_bias ? flags.number("moe-router-bias-update-rate", 1).value_or(1e-3) : 0;
  } else if (moves_bias) {
    flags.refuse_flag("moe-router-enable-expert-bias",
                      "add --moe-router-score-function sigmoid, as Megatron also asks");
  } else if (per_token == 1 && !flags.on("moe-router-pre-softmax")) {
    flags.refuse_flag("moe-router-topk",
                      "with one expert, a softmax after the choice is always 1 and the router learns nothing; add "
                      "--moe-router-pre-softmax, as Megatron also asks");
  } else {
    config["norm_topk_prob"] = !flags.on("moe-router-pre-softmax");
  }
  if (const double scale = flags.number("moe-router-topk-scaling-factor").value_or(1); scale != 1 && scale != 0)
    config["routed_scaling_factor"] = scale;
  describe_groups(flags, per_token, config);
}

void describe_shared_expert(Flags& flags, Json& config) {
  const std::string name = "moe-shared-expert-intermediate-size";
  const int64_t count = flags.whole("n-shared-experts", 0, 1024).value_or(0);
  if (!flags.has(name) && count == 0) return;
  if (config["linear_bias"] == true || flags.on("quick-geglu"))
    flags.refuse_flag(flags.has(name) ? name : "n-shared-experts", "needs --disable-bias-linear, and no --quick-geglu");
  config["shared_expert_intermediate_size"] = flags.size(name, count * config["moe_intermediate_size"].get<int64_t>());
  if (!flags.on("moe-shared-expert-gate")) return;
  if (!flags.on("swiglu")) flags.refuse_flag("moe-shared-expert-gate", "Weft has it only with --swiglu; add that");
  config["shared_expert_gate"] = true;
}

void translate_router_losses(Flags& flags, int64_t routers, Json& run) {
  const std::string balance = flags.choice("moe-router-load-balancing-type", {"aux_loss", "seq_aux_loss", "none"});
  const double weight = balance == "none" ? 0 : flags.number("moe-aux-loss-coeff").value_or(0);
  // Megatron adds up the layers' losses and divides by the experts of a token. Weft takes their mean, and does not.
  run["aux-loss"] = weight * static_cast<double>(routers) / static_cast<double>(flags.size("moe-router-topk", 2));
  if (weight > 0 && balance == "aux_loss" && flags.size("micro-batch-size") > 1) {
    flags.note("moe-aux-loss-coeff", "Weft balances each sequence, as seq_aux_loss does, not each micro-batch");
  }
  if (const double z_weight = flags.number("moe-z-loss-coeff").value_or(0); z_weight > 0)
    run["router-z-loss"] = z_weight * static_cast<double>(routers);
}

}  // namespace

void describe_experts(Flags& flags, Json& config, Json& run) {
  const std::string pattern = hybrid_pattern(flags);
  int64_t routers = std::ranges::count(pattern, 'E');
  if (routers > 0 && !flags.has("num-experts")) flags.refuse_flag("num-experts", "is missing; the layers E need it");
  std::vector<int64_t> dense;
  if (pattern.empty() && flags.has("num-experts")) {
    dense =
        layers_where(flags, "moe-layer-freq", false, [](int64_t layer, int64_t period) { return layer % period == 0; });
    const bool ends_dense = std::ranges::count(dense, layer_count(flags) - 1) > 0;
    routers = layer_count(flags) - std::ssize(dense) + (ends_dense ? 0 : config.value("num_nextn_predict_layers", 0));
  }
  const bool clamps = flags.on("quick-geglu");
  if (flags.number("activation-func-clamp-value").value_or(0) != (clamps ? 7 : 0) ||
      flags.number("glu-linear-offset").value_or(0) != (clamps ? 1 : 0) ||
      (clamps && (routers == 0 || !dense.empty() || pattern.find('-') != std::string::npos))) {
    flags.refuse_flag(clamps                                     ? "quick-geglu"
                      : flags.has("activation-func-clamp-value") ? "activation-func-clamp-value"
                                                                 : "glu-linear-offset",
                      "Weft has only gpt-oss's form; give --quick-geglu --activation-func-clamp-value 7 "
                      "--glu-linear-offset 1 and experts in every layer, or none of the three");
  }
  if (routers == 0) return;
  if (flags.choice("moe-model-type", {"megatron_moe", "deepspeed_moe"}) == "deepspeed_moe")
    flags.refuse_flag("moe-model-type", "has a capacity factor, and Weft drops no token; give megatron_moe");
  config["num_experts"] = flags.size("num-experts");
  config["moe_intermediate_size"] = flags.size("moe-ffn-hidden-size", config["intermediate_size"].get<int64_t>());
  config["mlp_only_layers"] = dense;
  if (config["gated_mlp"] == false) config["gated_experts"] = false;
  if (config["linear_bias"] == true) config["expert_bias"] = true;
  if (clamps) config["swiglu_limit"] = 7.0;
  describe_router(flags, config, run);
  describe_shared_expert(flags, config);
  translate_router_losses(flags, routers, run);
}

}  // namespace weft::megatron
