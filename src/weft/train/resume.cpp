#include "weft/train/resume.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"

namespace weft {
namespace {

/// Fields of config.json that change nothing in training.
bool is_incidental(const std::string& key) {
  return key == "transformers_version" || key == "_name_or_path" || key == "bos_token_id" || key == "eos_token_id";
}

/// `source` names what the keys belong to.
void check_same(const Json& saved, const Json& now, const Checkpoint& checkpoint, std::string_view source) {
  for (const Json* side : {&saved, &now}) {
    for (const auto& item : side->items()) {
      const std::string& key = item.key();
      const nlohmann::json was = saved.value(key, Json());
      const nlohmann::json is = now.value(key, Json());
      if (was == is || is_incidental(key)) continue;
      refuse("{}: was made with {}{} {}, not {}; resume with the same, or start a new run from `weft export` of it",
             checkpoint.folder().string(), source, key, dump_json(was), dump_json(is));
    }
  }
}

}  // namespace

Json run_identity(const TrainingPlan& plan, uint64_t data_fingerprint) {
  const TrainConfig& config = plan.config;
  const uint64_t weights = plan.source.weights_fingerprint();
  return {{"model", plan.source.weights ? fmt::format("weights with hash {:016x}", weights) : "random weights"},
          {"data", fmt::format("tokens with hash {:016x}", data_fingerprint)},
          {"weights", config.weights.empty() ? Json() : Json(config.weights)},
          {"val-fraction", config.validates() ? config.val_fraction : 0},
          {"batch", config.batch},
          {"seq", *config.seq},
          {"seed", config.seed},
          {"doc-mask", config.doc_mask},
          {"no-shuffle", config.no_shuffle}};
}

std::optional<Checkpoint> find_resume_point(const TrainingPlan& plan, const Json& identity) {
  if (!plan.config.resume) return std::nullopt;
  std::optional<Checkpoint> checkpoint = latest_checkpoint(plan.config.out);
  if (!checkpoint && fs::exists(fs::path(plan.config.out) / "model")) {
    refuse(
        "--out {}: has a finished model but no checkpoint, and a fresh start would replace it; name another folder, "
        "with that model as --model to train it further",
        plan.config.out);
  }
  if (!checkpoint) return std::nullopt;
  const Json saved_config = parse_json(checkpoint->files().at("config.json"), checkpoint->folder().string());
  check_same(saved_config, plan.source.model.config.json(), *checkpoint,
             "a config (from --model and --dropout) that has ");
  check_same(checkpoint->state(), identity, *checkpoint, "--");
  if (checkpoint->step() > plan.config.steps) {
    refuse("--steps {}: {} is already past that; give at least {}", plan.config.steps, checkpoint->folder().string(),
           checkpoint->step());
  }
  return checkpoint;
}

}  // namespace weft
