#include "weft/train/job/objective.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/models/teacher.h"
#include "weft/objectives/distill.h"
#include "weft/objectives/pairs.h"
#include "weft/train/data/source_names.h"

namespace weft {
namespace {

int64_t most_prompt_tokens(const TrainConfig& config) {
  return config.prompt_tokens.value_or(std::max<int64_t>(1, *config.seq + 1 - config.completion_tokens));
}

ModelOutput run_starting_model(Batch& batch, const Model& model) {
  if (model.teacher) return run_teacher(model, batch.builder());
  batch.builder().adapts = false;
  ModelOutput output = model.forward(batch.builder());
  batch.builder().adapts = true;
  return output;
}

}  // namespace

void resolve_objective(TrainConfig& config) {
  const std::string& objective = config.objective;
  const auto check_use = [&](bool serves, std::initializer_list<const char*> names, std::string_view users) {
    for (const char* name : names) {
      if (!serves && !config.is_open(name) && !config.inherited.contains(name))
        refuse("--{}: is for --objective {}, but this is {}; drop one", name, users, objective);
    }
  };
  check_use(objective == "distill", {"teacher", "distill-temperature"}, "distill");
  check_use(config.has_pair_rows(), {"beta"}, "dpo or grpo");
  check_use(objective == "grpo", {"reward", "reward-timeout", "generations"}, "grpo");
  check_use(objective == "grpo" || !config.val_prompts.empty(), {"completion-tokens", "decode-batch"},
            "grpo or for --val-prompts");
  check_use(objective == "next-token", {"z-loss", "mtp-loss"}, "next-token");
  check_use(!config.has_pair_rows(),
            {"field", "response-field", "doc-mask", "eod-mask-loss", "no-packing", "token-cache"},
            "next-token or distill");
  if (objective == "distill" && config.teacher.empty())
    refuse("--objective distill: needs --teacher MODEL, a folder or hub name of a model with the same vocabulary");
  // A resume may leave distillation.
  if (objective != "distill") config.teacher.clear();
  if (!config.has_pair_rows()) return;
  config.beta = config.beta.value_or(objective == "dpo" ? 0.1 : 0);
  if (objective == "dpo" && config.beta == 0) refuse("--beta 0: leaves dpo nothing to learn; try 0.1");
  // The reference and the sampler have none.
  config.dropout = config.dropout.value_or(0);
}

void resolve_prompt_sharing(TrainConfig& config, const Model& model) {
  // cuDNN knows no such mask.
  if (config.has_pair_rows() && !config.shares_prompts)
    config.shares_prompts = !config.on_gpu() && can_share_prompts(model, *config.seq);
}

bool needs_own_copy(const TrainConfig& config) {
  return config.objective == "grpo" && *config.beta > 0 && !config.lora;
}

Objective make_objective(const TrainConfig& config) {
  if (config.objective == "distill") return distill(config.distill_temperature);
  if (!config.has_pair_rows()) return NextToken{config.z_loss, std::ssize(blend_names(config))};
  const PairSettings settings{*config.shares_prompts, *config.seq, *config.beta};
  if (config.objective == "dpo") return dpo(settings);
  return grpo(settings, run_starting_model);
}

int64_t row_tokens(const TrainConfig& config) {
  if (!config.has_pair_rows()) return *config.seq;
  const bool knows_shared = config.objective == "grpo" && *config.shares_prompts;
  return config.row_tokens.value_or(2 * *config.seq - (knows_shared ? most_prompt_tokens(config) - 1 : 0));
}

std::optional<GenerationSettings> generation_settings(const TrainConfig& config, const Model& model) {
  const bool draws = config.objective == "grpo";
  if (!draws && config.val_prompts.empty()) return std::nullopt;
  const int64_t group = draws ? config.generations : 1, prompts = draws ? config.batch : std::ssize(config.val_prompts);
  // A prompt's completions stay on one rank.
  const int64_t own_prompts = ceil_div(prompts, *config.dp * config.cp),
                rows = std::min(config.decode_batch, own_prompts * group);
  return GenerationSettings{.rows = rows,
                            // Long completions keep their prompts while the next ones come.
                            .prompts = std::min({own_prompts, rows, 3 * ceil_div(rows, group)}),
                            .prompt_tokens = most_prompt_tokens(config),
                            .new_tokens = std::min(config.completion_tokens, model.max_positions),
                            .context = *config.seq,
                            .sampling = {.temperature = draws ? 1.0F : 0.0F},
                            .step_prompts = draws ? own_prompts : 0,
                            .step_completions = draws ? own_prompts * group : 0};
}

}  // namespace weft
