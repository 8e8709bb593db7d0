#include "weft/commands/check.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/temporary_folder.h"
#include "weft/compile/passes/update.h"
#include "weft/ops/elementwise.h"
#include "weft/train/data/training_data.h"
#include "weft/train/reference.h"
#include "weft/train/state/saver.h"
#include "weft/train/trainer.h"
#include "weft/transfer/launch_environment.h"

namespace weft {
namespace {

/// The second step shows what the first one's update got wrong.
constexpr int64_t checked_steps = 2;
/// Layouts round at other places, which may even send a token to another expert.
constexpr CheckTolerance bf16_tolerance{.relative = 0.2, .of_whole = 0x1p-10};

/// Another optimizer, with the gradient as one more state.
struct GradientKeeper final : Optimizer {
  explicit GradientKeeper(std::shared_ptr<const Optimizer> inner) : inner(std::move(inner)) {}

  std::vector<StateSpec> state(const Parameter& parameter) const override {
    std::vector<StateSpec> all = inner->state(parameter);
    all.push_back(kept_gradient);
    return all;
  }
  int64_t step_value_count() const override { return inner->step_value_count(); }
  void step_values(double rate, int64_t updates, std::span<float> values) const override {
    inner->step_values(rate, updates, values);
  }
  std::vector<Tensor> update(const Parameter& parameter, const UpdateInputs& inputs) const override {
    const Tensor gradient = apply_op(Copy(), {inputs.gradient})[0];
    std::vector<Tensor> results = inner->update(parameter, inputs);
    results.push_back(gradient);
    return results;
  }

  std::shared_ptr<const Optimizer> inner;
};

/// A large epsilon keeps rounding errors in tiny gradients from becoming whole updates.
TrainConfig for_checking(TrainConfig config) {
  config.wrap_optimizer = [](auto inner) { return std::make_shared<GradientKeeper>(std::move(inner)); };
  config.clip = 0;
  config.eps = 1e-3;
  config.lr = 1e-3;
  config.min_lr = 0;
  config.schedule = "constant";
  config.warmup = 0;
  config.wsd_steps = std::nullopt;
  config.wsd_shape = TrainConfig().wsd_shape;
  config.epochs = config.tokens = std::nullopt;
  config.skip_data.clear();
  config.val_data.clear();
  config.val_prompts.clear();
  config.eval_every = 0;
  // Both sides must get the same samples and adapters, whatever the data is like.
  config.given.insert({"steps", "batch", "seq", "lora-tokens"});
  return config;
}

TrainConfig on_one_rank(TrainConfig config) {
  config.ranks = config.dp = config.tp = config.pp = config.cp = config.ep = 1;
  config.device = TrainConfig().device;
  config.offload = TrainConfig().offload;
  config.machine = TrainConfig().machine;
  config.cp_mode = TrainConfig().cp_mode;
  config.pipeline = TrainConfig().pipeline;
  config.max_activations = std::nullopt;
  config.expert_tp = std::nullopt;
  config.cut.clear();
  config.sp = false;
  config.zero = 0;
  config.vpp = config.zero_group = config.micro_batch = config.threads = std::nullopt;
  config.shard.clear();
  config.recompute = TrainConfig().recompute;
  config.memory.clear();
  config.layout = TrainConfig().layout;
  return config;
}

void record_gradients(const TrainingPlan& plan, const TrainingData& data, std::span<const std::string> weights,
                      const fs::path& folder) {
  std::vector<std::string> gradients;
  for (const std::string& weight : weights) gradients.push_back(kept_gradient.name_for(weight));
  run_trainers(plan, data.training, true, [&](Trainer& trainer) {
    RankStatus unwatched;
    if (data.examples && plan.config.objective == "grpo") trainer.draw_from(data.examples->store);
    if (data.examples && plan.config.objective == "dpo")
      fill_reference(trainer, plan, data, 0, checked_steps * plan.config.batch, {});
    trainer.start();
    for (int64_t step = 1; step <= checked_steps; ++step) {
      const StepOutcome outcome = trainer.step(step);
      const Json scalars = {{"loss", outcome.loss}, {"grad_norm", outcome.grad_norm}};
      Saver saver(trainer.rank(), trainer.communicator(), {folder / std::to_string(step), gradients}, unwatched);
      saver.start({step, dump_json(scalars)});
      saver.finish();
    }
  });
}

/// JSON has no NaN, and writes null in its place.
double state_number(const Checkpoint& checkpoint, const char* key) {
  return checkpoint.state().at(key).is_number() ? checkpoint.state().at(key).get<double>() : NAN;
}

double tensor_error(const Checkpoint& tested, const Checkpoint& reference, const std::string& name, double floor) {
  const Box whole = Box::whole(reference.shape(name));
  std::vector<float> ours(whole.size());
  std::vector<float> right(whole.size());
  tested.read(name, whole, ours);
  reference.read(name, whole, right);
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    difference += std::pow(static_cast<double>(ours[i]) - right[i], 2);
    size += std::pow(right[i], 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference) / (std::sqrt(size) + floor);
}

}  // namespace

void compare_gradients(const Checkpoint& tested, const Checkpoint& reference, std::span<const std::string> weights,
                       CheckResult& result) {
  const auto record = [&](const std::string& name, double error) {
    const Difference difference{tested.step(), name, std::isnan(error) ? INFINITY : error};
    ++result.compared;
    if (difference.error >= result.largest.error) result.largest = difference;
    if (difference.error > result.tolerance.relative && !result.first) result.first = difference;
  };
  const auto record_scalar = [&](const char* key) {
    const double ours = state_number(tested, key), right = state_number(reference, key);
    record(key, ours == right ? 0 : std::abs(ours / right - 1));
  };
  const double floor =
      result.tolerance.of_whole == 0
          ? 0
          : result.tolerance.of_whole * state_number(reference, "grad_norm") / result.tolerance.relative;
  record_scalar("loss");
  for (size_t i = weights.size(); i-- > 0;) {
    record(weights[i], tensor_error(tested, reference, kept_gradient.name_for(weights[i]), floor));
  }
  record_scalar("grad_norm");
}

CheckResult check_layout(TrainConfig config) {
  if (const std::optional<Launch> launch = find_launch(); launch && launch->size > 1) {
    refuse("weft check: starts its own ranks, on one host; run it without {}", launch->launcher);
  }
  if (config.transfer.options().route == Route::mpi) {
    refuse("--transport mpi: cannot serve the ranks that weft check starts; all routes give the same bits, so drop it");
  }
  config = for_checking(std::move(config));
  TrainingPlan tested = plan_training(config, Purpose::run_here);
  const TemporaryFolder scratch;
  TrainingData data = config.data.empty() ? TrainingData() : open_training_data(tested, scratch.path());
  // In bf16, two layouts would soon draw other completions.
  if (config.data.empty() || (config.objective == "grpo" && tested.settings.precision == Precision::mixed))
    data = {random_samples(tested, checked_steps)};
  // The data has settled how rows are laid out.
  static_cast<ObjectiveConfig&>(config) = tested.config;
  config.seq = tested.config.seq;
  TrainingPlan reference = plan_training(on_one_rank(config), Purpose::run_here);
  reference.source.tokenizer = tested.source.tokenizer;
  reference.source.end_of_turn = tested.source.end_of_turn;
  std::vector<std::string> weights;
  for (const Parameter& parameter : tested.source.model.parameters()) {
    if (!parameter.frozen) weights.push_back(parameter.name());
  }

  record_gradients(tested, data, weights, scratch / "tested");
  record_gradients(reference, data, weights, scratch / "reference");
  // Where a moment, or a GPU's initial weight, differs in its last bit, it may be rounded to another level.
  const bool rounds_coarsely = tested.settings.precision == Precision::mixed || tested.settings.state_dtype ||
                               (tested.settings.base_dtype && config.on_gpu());
  CheckResult result{config.exact ? CheckTolerance{0, 0} : rounds_coarsely ? bf16_tolerance : CheckTolerance{}};
  for (int64_t step = 1; step <= checked_steps; ++step) {
    const auto saved = [&](const char* side) { return *latest_checkpoint(scratch / side / std::to_string(step)); };
    if (step == 1 && state_number(saved("reference"), "grad_norm") == 0) {
      refuse("weft check: one rank's first gradient is 0, so there is nothing to compare; give {}",
             config.teacher.empty() ? "other --data or another --seed" : "a --teacher that differs from --model");
    }
    compare_gradients(saved("tested"), saved("reference"), weights, result);
  }
  return result;
}

}  // namespace weft
