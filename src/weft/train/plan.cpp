#include "weft/train/plan.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/verifier.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/train/memory.h"

namespace weft {
namespace {

ContextMode context_mode(const std::string& name) {
  if (name == "ulysses") return ContextMode::ulysses;
  return name == "gather" ? ContextMode::gather : ContextMode::ring;
}

LayoutOptions layout_options(const TrainConfig& config) {
  return {.dp = static_cast<int>(*config.dp),
          .tp = static_cast<int>(config.tp),
          .cp = static_cast<int>(config.cp),
          .cp_mode = context_mode(config.cp_mode),
          .ep = static_cast<int>(config.ep),
          .sequence_parallel = config.sp,
          .zero = static_cast<int>(config.zero),
          .zero_group = static_cast<int>(config.zero_group.value_or(0)),
          .overrides = config.shard,
          .pp = static_cast<int>(config.pp),
          .pipeline = config.pipeline,
          .vpp = config.vpp,
          .max_activations = config.max_activations,
          .cut = config.cut};
}

/// How many of its tokens a rank needs to bring each of its experts one row.
int64_t tokens_per_expert_row(const Model& model, int64_t ep) {
  return model.experts == 0 ? 1 : ceil_div(model.experts, model.experts_per_token * ep);
}

TrainingSettings training_settings(const TrainConfig& config, const Model& model) {
  return {.batch = config.batch,
          .seq = *config.seq,
          .micro_batch = config.micro_batch.value_or(default_micro_batch(ceil_div(config.batch, *config.dp),
                                                                         ceil_div(*config.seq, config.cp), config.pp,
                                                                         tokens_per_expert_row(model, config.ep))),
          .seed = static_cast<uint64_t>(config.seed),
          .adamw = {config.betas[0], config.betas[1], config.eps, config.weight_decay, config.clip},
          .evaluates = config.validates()};
}

Model with_dropout(const Model& model, double probability) {
  Config config = model.config;
  for (const std::string& key : model.dropout_keys) config = config.with_number(key, probability);
  return make_model(config);
}

void resolve_balance_weight(TrainConfig& config, Model& model) {
  config.aux_loss = model.balance_weight = config.aux_loss.value_or(model.balance_weight);
  if (model.balance_weight > 0 && model.experts == 0) {
    refuse("--aux-loss {}: balances experts, but {} has none; drop it", model.balance_weight, config.model);
  }
}

std::string memory_cure(const TrainingPlan& plan) {
  const bool replicates = *plan.config.dp * plan.config.cp > 1 && plan.config.zero < 3;
  return fmt::format("try {}{}a lower --seq or a smaller model", replicates ? "--zero 3, " : "",
                     plan.settings.micro_batch > 1 ? "--micro-batch 1, " : "");
}

/// Halves a micro-batch that the user did not choose until the job fits.
void fit_into_memory(TrainingPlan& plan) {
  const auto needed = [&] { return job_bytes(plan.training.pipeline); };
  uint64_t bytes = needed();
  while (bytes > available_memory() && !plan.config.micro_batch && plan.settings.micro_batch > 1) {
    plan.settings.micro_batch /= 2;
    plan.training = compile_training(plan.source.model, plan.layout, plan.settings);
    bytes = needed();
  }
  check_fit(plan.config.model, bytes, memory_cure(plan));
}

void verify(const Pipeline& pipeline) {
  std::vector<Program> programs;
  for (const Module& module : pipeline.modules) {
    for (int rank = 0; rank < pipeline.mesh_size(); ++rank) programs.push_back(compile_program(module, rank));
  }
  verify_programs(programs);
}

}  // namespace

int64_t default_micro_batch(int64_t rank_samples, int64_t seq, int64_t pp, int64_t tokens_per_row) {
  // Enough rows to pay for packing each weight, and few enough that activations stay small beside the weights.
  const int64_t tokens = 512 * tokens_per_row;
  // With four micro-batches for each of its ranks, even 1f1b idles for only a fifth of the time.
  const int64_t most = pp == 1 ? tokens / seq : std::min(tokens / seq, rank_samples / (4 * pp));
  return ceil_div(rank_samples, ceil_div(rank_samples, std::max<int64_t>(1, most)));
}

TrainingPlan plan_training(TrainConfig config, Purpose purpose) {
  resolve_options(config);
  ModelSource source = open_model(config, purpose == Purpose::run_here ? Weights::optional : Weights::unused);
  if (config.dropout) source.model = with_dropout(source.model, *config.dropout);
  resolve_balance_weight(config, source.model);
  config.seq = source.resolve_seq(config.seq);
  if (config.cp > *config.seq) refuse("--cp {}: is more than the {} tokens of --seq; lower it", config.cp, *config.seq);
  if (!config.threads) config.threads = default_cpu_threads(static_cast<int>(*config.ranks));

  const Layout layout(layout_options(config), source.model.parameters());
  const TrainingSettings settings = training_settings(config, source.model);
  CompiledTraining training = compile_training(source.model, layout, settings);
  TrainingPlan plan{std::move(config), std::move(source), layout, settings, std::move(training)};
  if (purpose == Purpose::run_here) {
    fit_into_memory(plan);
    verify(plan.training.pipeline);
  }
  if (plan.config.zero > 0 && !plan.config.zero_group) plan.config.zero_group = *plan.config.dp * plan.config.cp;
  if (lower_case(plan.config.pipeline) == "interleaved")
    plan.config.vpp = plan.training.schedule.stages / plan.config.pp;
  plan.config.cut = plan.training.cut.layers;
  plan.config.micro_batch = plan.settings.micro_batch;
  return plan;
}

}  // namespace weft
