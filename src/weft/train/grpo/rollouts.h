#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/data/example_store.h"
#include "weft/runtime/generator.h"
#include "weft/train/grpo/rewards.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/log/metrics_log.h"
#include "weft/train/validation.h"

namespace weft {

struct Rollout {
  /// In the store.
  int64_t example = 0;
  Completion completion;
  /// Without special tokens.
  std::string text;
  /// NaN if no function gave one. It is then left out.
  double reward = 0;
  double advantage = 0;
};

/// GRPO's turn before a step: draws completions, has them scored, and makes rows of them. All ranks make the same
/// calls, and the first runs the rewards.
class Rollouts {
 public:
  /// The arguments must outlive it.
  Rollouts(const TrainingPlan& plan, const ExampleStore& store, Generator& generator, Communicator& communicator);

  /// For so many of the prompts. `step` selects the draws. Throws a RewardError on all ranks.
  void draw(const Samples& prompts, int64_t first, int64_t count, int64_t step);

  /// Draws for all of them, with the same random numbers each time. The loss is minus the mean reward.
  Validation validate(const Samples& prompts);

  /// The rest is of the newest draw. A prompt's completions follow each other.
  const std::vector<Rollout>& all() const { return rollouts_; }
  /// Under TRL's names.
  const NamedScalars& metrics() const { return metrics_; }
  /// As its record has it.
  Json prompt_of(const Rollout& rollout) const;
  /// Numbered as in a run that has such rows for each prompt.
  const Samples& rows() const { return rows_; }

 private:
  Json reward_arguments() const;
  void score();
  void compare_within_groups();
  Samples make_rows() const;

  const TrainingPlan& plan_;
  const ExampleStore& store_;
  Generator& generator_;
  Communicator& communicator_;
  std::optional<Rewards> rewards_;
  bool has_warned_ = false;
  int64_t first_row_ = 0;
  std::vector<MarkedTokens> prompts_;
  std::vector<Rollout> rollouts_;
  NamedScalars metrics_;
  Samples rows_;
};

}  // namespace weft
