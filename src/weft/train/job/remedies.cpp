#include "weft/train/job/remedies.h"

#include <fmt/core.h>

namespace weft {

std::vector<Remedy> memory_remedies(const TrainConfig& config, const Model& model) {
  std::vector<Remedy> remedies;
  const auto add = [&](Remedy remedy, const char* option, std::string TrainConfig::*field, const char* value) {
    remedy.flags += fmt::format("{}--{} {}", remedy.flags.empty() ? "" : " ", option, value);
    remedy.config.*field = value;
    remedy.config.given.insert(option);
    return remedies.emplace_back(std::move(remedy));
  };
  const Remedy none{"", config};
  Remedy all = config.precision == "fp32" ? add(none, "precision", &TrainConfig::precision, "bf16") : none;
  // It serves none of the others.
  if (config.exact) return remedies;
  if (model.lora && config.base_dtype != "int4") {
    if (config.base_dtype != "int8") add(all, "base-dtype", &TrainConfig::base_dtype, "int8");
    all = add(all, "base-dtype", &TrainConfig::base_dtype, "int4");
  }
  if (config.optimizer_dtype == "fp32") {
    // bf16 takes more for each trained weight, so it may be the wrong way.
    if (!model.lora && !all.flags.empty()) add(none, "optimizer-dtype", &TrainConfig::optimizer_dtype, "int8");
    add(all, "optimizer-dtype", &TrainConfig::optimizer_dtype, "int8");
  }
  if (config.on_gpu() && config.offload == "none") {
    // It slows every step, so it comes last. Narrower moments would then save only the host's memory.
    add(all, "offload", &TrainConfig::offload, "optimizer");
  }
  return remedies;
}

}  // namespace weft
