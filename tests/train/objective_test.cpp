#include <gmock/gmock.h>

#include "weft/objectives/head.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/runtime/shared_array.h"
#include "weft/train/log/step_sums.h"
#include "weft/train/trainer.h"

namespace weft {
namespace {

/// NextToken with a z-loss, the long way.
void from_log_probs(Batch& batch, const Model& model) {
  const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
  const TokenLogProbs tokens = token_log_probs(model.forward(batch.builder()), targets, weights);
  batch.loss(loss_name, sum(tokens.log_probs * weights * -1, 0, 2));
  batch.loss("z_loss", sum(tokens.lse * tokens.lse * weights * 0.1, 0, 2), 0.1);
  batch.metric("data/weight", sum(weights, 0, 2));
}

/// The third step's loss and gradient norm, and then its other scalars.
std::vector<double> third_step(const std::string& family, const Objective& objective,
                               const std::function<void(TrainConfig&)>& lay_out) {
  TrainConfig config;
  config.model = "{" + family + R"(, "vocab_size": 33, "hidden_size": 16, "intermediate_size": 24, "head_dim": 8,
                 "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2})";
  config.precision = "fp32";
  config.seq = 8;
  config.batch = 4;
  config.lr = 0.01;
  config.warmup = 0;
  config.threads = 1;
  lay_out(config);
  TrainingPlan plan = plan_training(config, Purpose::run_here);
  plan.settings.objective = objective;
  plan.training = compile_training(plan.source.model, plan.layout, plan.settings);
  plan.programs = first_programs(plan.training.pipeline);

  const auto count_up = [](int64_t start, std::span<int32_t> into) {
    for (int32_t& token : into) token = static_cast<int32_t>(start++ * 7 % 33);
  };
  SharedArray<double> results(4);
  // The third step's last sample is short.
  run_trainers(plan, text_samples({count_up, 92}, 8), true, [&](Trainer& trainer) {
    trainer.start();
    StepOutcome outcome;
    for (int step = 1; step <= 3; ++step) outcome = trainer.step(step);
    StepMetrics metrics;
    StepSums(plan).add_to(metrics, trainer.rank().executor);
    if (trainer.communicator().rank() != 0) return;
    results[0] = outcome.loss;
    results[1] = outcome.grad_norm;
    for (const auto& [name, value] : metrics.scalars) results[name == "z_loss" ? 2 : 3] = value;
  });
  return {results[0], results[1], results[2], results[3]};
}

TEST(Objective, OfLogProbabilitiesTrainsAsTheSinglePassDoesAndLogsItsScalars) {
  const std::function<void(TrainConfig&)> layouts[] = {[](TrainConfig& /*config*/) {},
                                                       [](TrainConfig& config) { config.tp = config.pp = 2; },
                                                       [](TrainConfig& config) {
                                                         config.tp = config.cp = 2;
                                                         config.sp = true;
                                                       }};
  // Gemma 2 caps its logits.
  for (const std::string family :
       {R"("model_type": "llama")", R"("model_type": "gemma2", "query_pre_attn_scalar": 8, "sliding_window": 4)"}) {
    std::vector<double> expected = third_step(family, NextToken{0.1}, layouts[0]);
    expected[3] = 1;
    for (const auto& layout : layouts) {
      EXPECT_THAT(third_step(family, from_log_probs, layout), testing::Pointwise(testing::DoubleNear(1e-4), expected))
          << family << " on layout " << &layout - layouts;
    }
  }
}

}  // namespace
}  // namespace weft
