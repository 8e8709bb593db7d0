#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/train/feeder.h"
#include "weft/train/plan.h"
#include "weft/train/rank.h"
#include "weft/train/run_folder.h"

namespace weft {

struct StepOutcome {
  float loss = 0;
  float grad_norm = 0;
  double lr = 0;
  /// Those that counted, over all ranks.
  int64_t targets = 0;
};

/// One rank's part in training. All ranks make the same calls.
class Trainer {
 public:
  /// `samples` are in the order of the run.
  Trainer(const TrainingPlan& plan, Samples samples, Communicator& communicator, bool poison);

  /// Starts from the model's own weights, or from random ones if it has none.
  void start();
  void restore(const Checkpoint& checkpoint);
  /// Steps count from 1. Allocates nothing.
  StepOutcome step(int64_t step);
  /// Of the last step.
  ExpertMetrics expert_metrics();

  /// Writes a checkpoint of these buffers, and returns when it is whole.
  void save(const fs::path& run, int64_t step, std::span<const std::string> buffers, const Json& state,
            const NamedFiles& files);
  /// The buffers that a run needs to go on: weights and moments.
  std::vector<std::string> state_buffers() const;

  Rank& rank() { return rank_; }
  Communicator& communicator() { return communicator_; }

 private:
  const TrainingPlan& plan_;
  Samples samples_;
  Communicator& communicator_;
  Rank rank_;
  /// Over all ranks.
  int64_t micro_batch_samples_;
  std::map<std::string_view, Feeder> feeders_;
  const Operand& adamw_step_;
  const Operand& loss_;
  const Operand& squared_norm_;
};

/// Starts the plan's ranks, and gives each its trainer. With `poison`, their memory starts as NaN.
void run_trainers(const TrainingPlan& plan, const Samples& samples, bool poison,
                  const std::function<void(Trainer&)>& body);

}  // namespace weft
