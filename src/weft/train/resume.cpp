#include "weft/train/resume.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"

namespace weft {
namespace {

/// `source` names what the keys belong to.
void check_same(const Json& saved, const Json& now, const Checkpoint& checkpoint, std::string_view source) {
  for (const Json* side : {&saved, &now}) {
    for (const auto& item : side->items()) {
      const std::string& key = item.key();
      const nlohmann::json was = saved.value(key, Json());
      const nlohmann::json is = now.value(key, Json());
      if (was == is || key == "transformers_version" || key == "_name_or_path") continue;
      refuse("{}: was made with {}{} {}, not {}; resume with the same, or start a new run from `weft export` of it",
             checkpoint.folder().string(), source, key, dump_json(was), dump_json(is));
    }
  }
}

}  // namespace

Json run_identity(const TrainConfig& config, uint64_t data_fingerprint) {
  return {{"data", fmt::format("tokens with hash {:016x}", data_fingerprint)},
          {"val-fraction", config.validates() ? config.val_fraction : 0},
          {"batch", config.batch},
          {"seq", *config.seq},
          {"seed", config.seed},
          {"no-shuffle", config.no_shuffle}};
}

std::optional<Checkpoint> find_resume_point(const TrainingPlan& plan, const Json& identity) {
  if (!plan.config.resume) return std::nullopt;
  std::optional<Checkpoint> checkpoint = latest_checkpoint(plan.config.out);
  if (!checkpoint) return std::nullopt;
  const Json saved_config = parse_json(checkpoint->files().at("config.json"), checkpoint->folder().string());
  check_same(saved_config, plan.source.model.config.json(), *checkpoint, "a --model that has ");
  check_same(checkpoint->state(), identity, *checkpoint, "--");
  if (checkpoint->step() > plan.config.steps) {
    refuse("--steps {}: {} is already past that; give at least {}", plan.config.steps, checkpoint->folder().string(),
           checkpoint->step());
  }
  return checkpoint;
}

}  // namespace weft
