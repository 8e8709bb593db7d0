#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/train/data/feeder.h"
#include "weft/train/grpo/rollouts.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/rank.h"
#include "weft/train/state/run_state.h"

namespace weft {

struct StepOutcome {
  float loss = 0;
  float grad_norm = 0;
  double lr = 0;
  /// Those that counted, over all ranks.
  int64_t targets = 0;
  /// The step's matrix FLOPs, if the other ranks' documents were as long as this one's.
  double flops = 0;
  /// Those that it has fed. Padding counts, but not in rows with two answers.
  int64_t tokens = 0;
  /// Whether --skip-outliers kept it from updating.
  bool is_outlier = false;
};

/// One rank's part in training. All ranks make the same calls.
class Trainer {
 public:
  /// `samples` are in the order of the run. A `device` stands in for the one that the plan asks for.
  Trainer(const TrainingPlan& plan, Samples samples, Communicator& communicator, bool poison,
          std::unique_ptr<Device> device = nullptr);

  /// For GRPO: the samples are this store's prompts, and each step draws its rows.
  void draw_from(const ExampleStore& prompts) { rollouts_.emplace(plan_, prompts, *generator_, communicator_); }
  /// Null if the run has none.
  Rollouts* rollouts() { return rollouts_ ? &*rollouts_ : nullptr; }
  Generator* generator() { return generator_ ? &*generator_ : nullptr; }
  const Samples& samples() const { return samples_; }

  /// Starts from the model's own weights, or from random ones if it has none.
  void start();
  void restore(const Checkpoint& checkpoint, const RunCounts& counts);
  /// Steps count from 1. Allocates nothing, unless it draws. Until it calls `before_update`, it changes none of the
  /// state buffers, and if the gradient's norm is not finite or an outlier, their values stay.
  StepOutcome step(int64_t step, const std::function<void()>& before_update = {});
  const RunCounts& counts() const { return counts_; }
  /// Of the last step: their labels.
  std::vector<std::string> last_samples() const;

  /// The buffers that a run needs to go on: weights and moments.
  std::vector<std::string> state_buffers() const;

  Rank& rank() { return rank_; }
  Communicator& communicator() { return communicator_; }

 private:
  void round_weights();
  double take_step_flops();
  int64_t filled_tokens(const Samples& rows, int64_t first, int64_t count);
  /// Whether a step of the ramp leaves out the micro-batches past its batch.
  bool skips_blank() const;

  const TrainingPlan& plan_;
  Samples samples_;
  Communicator& communicator_;
  Rank rank_;
  std::optional<Generator> generator_;
  std::optional<Rollouts> rollouts_;
  /// Over all ranks.
  int64_t micro_batch_samples_;
  std::map<std::string_view, Feeder> feeders_;
  Sample row_;
  const Operand& optimizer_step_;
  std::vector<float> step_values_;
  /// Null unless this rank has weights with that rate.
  const Operand* embedding_step_ = nullptr;
  const Operand& loss_;
  const Operand& squared_norm_;
  /// Null unless outliers are skipped.
  const Operand* norm_limit_ = nullptr;
  /// The first call of a step that writes a state buffer.
  const ProgramCall* update_ = nullptr;
  RunCounts counts_;
  /// Of the last step.
  int64_t batch_ = 0;
};

/// Starts the plan's ranks, and gives each its trainer. With `poison`, their memory starts as NaN.
void run_trainers(const TrainingPlan& plan, const Samples& samples, bool poison,
                  const std::function<void(Trainer&)>& body);

}  // namespace weft
