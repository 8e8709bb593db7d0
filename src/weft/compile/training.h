// Joins the passes: from a model and a layout to the modules that train and evaluate it.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "weft/compile/cut.h"
#include "weft/compile/forward.h"
#include "weft/compile/module.h"
#include "weft/ops/adamw.h"

namespace weft {

namespace blocks {
inline constexpr std::string_view random_weights = "random_weights";
inline constexpr std::string_view zero_moments = "zero_moments";
/// Forward and backward over a whole micro-batch on each rank, and over what is left of a batch after those.
inline constexpr std::string_view micro_batch = "micro_batch";
inline constexpr std::string_view remainder = "remainder";
inline constexpr std::string_view update = "update";
inline constexpr std::string_view evaluate = "evaluate";
}  // namespace blocks

namespace sequences {
/// The schedule's calls, and then the update.
inline constexpr std::string_view step = "step";
/// One micro-batch forward through all stages. The rank with the last stage gets the buffer evaluate.loss.
inline constexpr std::string_view evaluate = "evaluate";
}  // namespace sequences

struct TrainingSettings {
  int64_t batch = 1;
  int64_t seq = 1;
  /// Samples that one rank takes at once.
  int64_t micro_batch = 1;
  uint64_t seed = 0;
  AdamWSettings adamw;
  bool evaluates = false;
};

struct CompiledTraining {
  Pipeline pipeline;
  Cut cut;
  Schedule schedule;
  std::map<std::string, ParameterShardings> shardings;
  /// Matrix FLOPs of one step, over all ranks.
  double step_flops = 0;
};

/// The block that takes whole micro-batches.
SampleBlock micro_batch_block(const Layout& layout, const TrainingSettings& settings);

CompiledTraining compile_training(const Model& model, const Layout& layout, const TrainingSettings& settings);

/// For one rank, with the weights and the evaluating sequence alone.
Pipeline compile_evaluation(const Model& model, int64_t samples, int64_t seq);

}  // namespace weft
