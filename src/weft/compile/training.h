// Joins the passes: from a model and a layout to the modules that train and evaluate it.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "weft/compile/cost.h"
#include "weft/compile/generation.h"
#include "weft/compile/module.h"
#include "weft/compile/passes/forward.h"
#include "weft/compile/passes/precision.h"
#include "weft/compile/pipeline/stage_partition.h"
#include "weft/compile/recompute/recompute.h"
#include "weft/optim/optimizer.h"

namespace weft {

namespace graphs {
inline constexpr std::string_view random_weights = "random_weights";
inline constexpr std::string_view random_frozen_weights = "random_frozen_weights";
/// Only under mixed precision. It follows any change to the master weights but the update.
inline constexpr std::string_view round_weights = "round_weights";
inline constexpr std::string_view initial_state = "initial_state";
/// Forward and backward over a whole micro-batch on each rank, and over what is left of a batch after those.
inline constexpr std::string_view micro_batch = "micro_batch";
inline constexpr std::string_view remainder = "remainder";
inline constexpr std::string_view update = "update";
inline constexpr std::string_view evaluate = "evaluate";
}  // namespace graphs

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
  std::shared_ptr<const Optimizer> optimizer = make_adamw({});
  bool evaluates = false;
  Overlap overlap = Overlap::off;
  Precision precision = Precision::fp32;
  /// Of the projections' matmuls. It needs mixed precision.
  Quantization quantization = Quantization::none;
  /// How frozen projections and the optimizer's state of matrices are held, if not in the type that they are used in.
  std::optional<DType> base_dtype, state_dtype;
  /// Leaves out what only a real run needs, which saves time in the plans for a cluster.
  bool is_only_simulated = false;
  /// Of a byte between tensor ranks, in the units of cost.h. It sets the number of chunks, which changes no sum.
  double link_byte_cost = cost_of_network_byte;
  /// Whether the embeddings and the head have a learning rate of their own.
  bool embedding_rate = false;
  /// For the ranks of a pipeline. Each thread keeps a heap of its own, so a process that will train takes one.
  size_t compile_threads = 1;
  /// A promise that positions never restart within a sample. It lets the compiler tell attention its mask.
  bool whole_samples = false;
  /// LoRA's frozen weights stay in the files that they came from, if any.
  bool saves_frozen_weights = false;
  /// How far a step moves the routers' selection bias.
  double router_bias_rate = 0;
  /// Whether master weights and the optimizer's state lie in the host's memory.
  bool offloads_optimizer = false;
  /// Whether the update takes a limit for the gradient's norm, from which on it changes nothing.
  bool limits_norm = false;
  Objective objective = next_token;
  /// If the run also generates.
  std::optional<GenerationSettings> generation;
  /// Needs one compile thread.
  PassObserver after_pass;
};

/// The passes over the whole model's graph, in their order. The lowering_passes then run on each stage.
inline constexpr std::string_view model_passes[] = {"shard", "insert-reshards", "differentiate", "recompute",
                                                    "split-stages"};

struct CompiledTraining {
  Pipeline pipeline;
  StagePartition partition;
  Schedule schedule;
  std::map<std::string, ParameterShardings> shardings;
  /// Matrix FLOPs of one step, over all ranks.
  double step_flops = 0;
  /// The part of them that only tokens with a target need, without attention's.
  double target_flops = 0;
  /// Attention's part of them, for which each sample counts as one document. By the window, or else the sample's
  /// length.
  std::map<int64_t, double> attention_flops;
  /// Of a whole micro-batch, for the layers that have one.
  std::vector<Recomputation> recomputations;
  /// What they were chosen from.
  RecomputePlan recompute;
};

/// The graph that takes whole micro-batches.
BatchSpec micro_batch_spec(const Layout& layout, const TrainingSettings& settings);

/// Does once the work that no choice of recompute changes. That includes the stage partition and the schedule, which
/// decide the order of some sums. The layout must outlive it.
class TrainingCompiler {
 public:
  TrainingCompiler(const Model& model, const Layout& layout, const TrainingSettings& settings);
  TrainingCompiler(const TrainingCompiler&) = delete;
  TrainingCompiler& operator=(const TrainingCompiler&) = delete;

  /// For a whole micro-batch.
  const Recomputer& recomputer() const { return recomputers_.front(); }
  RecomputePlan in_every_layer(RecomputeRule rule) const;
  CompiledTraining compile(const RecomputePlan& plan) const;

 private:
  const Layout& layout_;
  TrainingSettings settings_;
  std::vector<Parameter> parameters_;
  /// A whole micro-batch, and then the remainder if there is one.
  std::vector<WholeGraph> graphs_;
  std::vector<Recomputer> recomputers_;
  std::optional<WholeGraph> evaluation_;
  std::optional<GenerationGraphs> generation_;
  /// Without the pipeline and the recomputations.
  CompiledTraining training_;
};

/// With no recompute.
CompiledTraining compile_training(const Model& model, const Layout& layout, const TrainingSettings& settings);

/// For one rank, with the weights and the evaluating sequence alone.
Pipeline compile_evaluation(const Model& model, int64_t samples, int64_t seq, Precision precision = Precision::fp32);

}  // namespace weft
