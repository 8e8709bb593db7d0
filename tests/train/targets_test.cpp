#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/train/trainer.h"

namespace weft {
namespace {

TEST(Trainer, AStepWithNoCountedTargetLeavesTheWeightsSound) {
  TrainConfig config;
  config.model = "tiny";
  config.seq = 4;
  config.batch = 2;
  config.dp = 2;
  config.threads = 1;
  const TrainingPlan plan = plan_training(config, Purpose::run_here);
  const Tokens sevens{[](int64_t, std::span<int32_t> into) { std::ranges::fill(into, 7); }, 4};
  EXPECT_NO_THROW(run_trainers(plan, joined({blank_samples(2), text_samples(sevens, 4)}), true, [](Trainer& trainer) {
    trainer.start();
    const StepOutcome blank = trainer.step(1), next = trainer.step(2);
    if (blank.targets != 0 || blank.loss != 0 || blank.grad_norm != 0) fail("the blank step has a loss or a gradient");
    if (next.targets != 3 || !std::isfinite(next.loss + next.grad_norm)) fail("the next step is not sound");
  }));
}

}  // namespace
}  // namespace weft
