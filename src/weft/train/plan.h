#pragma once

#include "weft/compile/training.h"
#include "weft/train/model_source.h"
#include "weft/train/train_config.h"

namespace weft {

/// All that is decided before any rank starts.
struct TrainingPlan {
  /// Every option, resolved.
  TrainConfig config;
  ModelSource source;
  Layout layout;
  TrainingSettings settings;
  CompiledTraining training;
};

/// A plan to run here must fit this machine. One to look at needs no weights, and may be of any size.
enum class Purpose : uint8_t { run_here, look_at };

/// A plan to run here has also passed the verifier.
TrainingPlan plan_training(TrainConfig config, Purpose purpose);

/// Samples that a rank takes at once when the user does not say. It depends on the shapes alone, because it changes the
/// order of sums. `tokens_per_row` is above 1 if each weight meets only some of the tokens, as an expert does.
int64_t default_micro_batch(int64_t rank_samples, int64_t seq, int64_t pp = 1, int64_t tokens_per_row = 1);

}  // namespace weft
