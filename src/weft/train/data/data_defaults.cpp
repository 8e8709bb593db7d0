#include "weft/train/data/data_defaults.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/config/rates.h"
#include "weft/load/lora_options.h"

namespace weft {
namespace {

/// Adam needs about a hundred steps to get anywhere, and a few epochs of these give them.
constexpr int64_t least_steps_in_an_epoch = 32;
/// With more chats, one epoch is enough, and a second begins to learn them by heart.
constexpr int64_t few_examples = 10'000;

bool has_open_length(const TrainConfig& config) {
  return config.is_open("steps") && !config.tokens && config.batch_ramp.empty();
}

/// A tenth of a few chats, 16 of some more, and none of a handful.
void suit_val_fraction(TrainConfig& config, int64_t examples) {
  if (examples == 0 || !config.is_open("val-fraction") || !config.val_data.empty()) return;
  const auto held_out = static_cast<double>(std::clamp<int64_t>(examples / 10, 2, 16));
  config.val_fraction = examples < 10 ? 0 : std::max(config.val_fraction, held_out / static_cast<double>(examples));
}

void suit_step(TrainingPlan& plan, int64_t tokens, int64_t longest_chat) {
  TrainConfig& config = plan.config;
  const bool has_open_seq = !plan.asked.seq && config.is_open("seq") && longest_chat > 0;
  int64_t step_tokens = config.batch * *config.seq;
  if (has_open_seq) config.seq = plan.source.seq_holding(longest_chat);
  if (has_open_length(config)) step_tokens = std::min(step_tokens, tokens / least_steps_in_an_epoch);
  if (config.is_open("batch") && config.batch_ramp.empty()) {
    config.batch = std::clamp<int64_t>(step_tokens / *config.seq, 1, config.batch);
  }
  if (has_open_seq && has_open_length(config)) {
    config.seq = std::min(*config.seq, ceil_div(std::max(longest_chat, step_tokens / config.batch), 64) * 64);
  }
}

/// Sets the steps, and returns their samples.
int64_t count_epochs(TrainConfig& config, int64_t epoch) {
  const int64_t samples = std::max<int64_t>(1, std::llround(*config.epochs * static_cast<double>(epoch)));
  const int64_t steps = ceil_div(samples, config.batch);
  if (steps > INT32_MAX) refuse("--epochs {}: makes {} steps; lower it, or raise --batch", *config.epochs, steps);
  if (!config.is_open("steps") && config.steps != steps) {
    refuse("--epochs {}: makes {} steps, but --steps is {}; drop one", *config.epochs, steps, config.steps);
  }
  config.steps = steps;
  if (config.is_open("eval-every")) config.eval_every = std::min(config.eval_every, ceil_div(epoch, config.batch));
  return samples;
}

void suit_batch_to_examples(TrainConfig& config, int64_t examples) {
  if (config.is_open("batch") && has_open_length(config))
    config.batch = std::clamp<int64_t>(examples / least_steps_in_an_epoch, 1, config.batch);
}

/// A sample need only hold the longest chat, and --batch counts examples.
void suit_unpacked_step(TrainingPlan& plan, int64_t examples, int64_t longest_chat) {
  TrainConfig& config = plan.config;
  if (!plan.asked.seq && config.is_open("seq"))
    config.seq = std::min(plan.source.seq_holding(longest_chat), ceil_div(longest_chat, 64) * 64);
  suit_batch_to_examples(config, examples);
}

}  // namespace

void suit_plan_to_data(TrainingPlan& plan, std::span<const Dataset> training, std::span<const Dataset> validation) {
  TrainConfig& config = plan.config;
  if (config.has_begun) {
    if (!config.val_prompts.empty()) plan_again(plan);
    return;
  }
  int64_t tokens = 0, examples = 0, longest = 0;
  for (const Dataset& dataset : training) {
    tokens += dataset.stream().is_chat() ? dataset.examples().tokens : dataset.size();
    examples += dataset.examples().examples;
    longest = std::max(longest, dataset.examples().longest);
  }
  for (const Dataset& dataset : validation) longest = std::max(longest, dataset.examples().longest);
  suit_val_fraction(config, examples);
  if (config.no_packing && longest > 0) {
    suit_unpacked_step(plan, examples, longest);
  } else {
    suit_step(plan, tokens, longest);
  }
  if (config.lora && config.is_open("lora-tokens")) config.lora_tokens = unlearned_tokens(plan.source);
  const TrainingSettings& planned = plan.settings;
  if (config.seq != planned.seq || config.batch != planned.batch || config.validates() != planned.evaluates ||
      config.lora_tokens != plan.asked.lora_tokens || !config.val_prompts.empty()) {
    plan_again(plan);
  }
}

void suit_options_to_examples(TrainingPlan& plan, int64_t examples) {
  TrainConfig& config = plan.config;
  suit_val_fraction(config, examples);
  suit_batch_to_examples(config, examples);
  if (config.lora && config.is_open("lora-tokens")) config.lora_tokens = unlearned_tokens(plan.source);
}

int64_t resolve_length(TrainingPlan& plan, int64_t epoch, int64_t examples) {
  TrainConfig& config = plan.config;
  if (!config.epochs && has_open_length(config) && !config.has_begun) {
    const int64_t most_epochs = examples >= few_examples ? 1 : examples > 0 || plan.source.is_pretrained() ? 3 : 10;
    if (examples > 0 || config.steps * config.batch / most_epochs > epoch) config.epochs = most_epochs;
  }
  int64_t samples = config.epochs ? count_epochs(config, epoch) : 0;
  if (config.tokens) config.steps = steps_for_tokens(config);
  if (!config.epochs) samples = samples_through(config, config.steps);
  config.warmup = warmup_steps(config, plan.asked.warmup);
  for (size_t at = 0; at < config.skip_data.size(); at += 2) {
    const int64_t first = config.skip_data[at];
    if (first <= config.steps) {
      samples += samples_passed_at(config, first);
    } else if (!config.inherited.contains("skip-data")) {
      refuse("--skip-data: starts at step {}, but the run has {}; drop that range", first, config.steps);
    }
  }
  return samples;
}

}  // namespace weft
