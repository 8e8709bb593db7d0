// The graphs that start and update the weights. They are written as if everything lay as the optimizer's state does;
// a Module adds the moves from and to the buffers.
#pragma once

#include <array>
#include <span>
#include <string>

#include "weft/compile/layout/layout.h"
#include "weft/compile/module.h"
#include "weft/compile/passes/exact.h"
#include "weft/compile/passes/precision.h"
#include "weft/optim/optimizer.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

/// A parameter on one rank of the pipeline.
struct HeldParameter {
  Parameter parameter;
  ParameterShardings shardings;
  /// All pipeline ranks that have it. They add up their gradients, so their copies stay equal.
  std::vector<int> holders;
  /// Whether it steps by the embeddings' rate.
  bool is_embedding = false;
};

struct PipelinePlace {
  int rank = 0;
  int ranks = 1;
};

/// A buffer other than a gradient that micro-batches add to, such as the loss.
struct StepSum {
  std::string name;
  Shape shape;
  /// Whether any stage on this rank of the pipeline adds to it.
  bool is_held = true;
};

/// The selection biases among these parameters follow the step's load.
struct BiasUpdate {
  std::span<const HeldParameter> frozen;
  double rate = 0;
};

/// The inputs of the update that hold the optimizer's step values, and its outputs, which every rank gets.
inline constexpr std::string_view optimizer_step_name = "optimizer_step";
inline constexpr std::string_view embedding_step_name = "embedding_step";
inline constexpr std::string_view squared_norm_name = "squared_norm";
/// An input under `limits_norm`. A step whose squared norm is not below it changes nothing.
inline constexpr std::string_view squared_limit_name = "squared_limit";
/// The output that holds a StepSum over all ranks.
std::string total_name(std::string_view sum);

/// Writes the master weights, where there are any.
ShardedGraph random_weights_graph(std::span<const HeldParameter> parameters, uint64_t seed, Precision precision);
/// Makes the weights from their masters.
ShardedGraph rounded_weights_graph(std::span<const HeldParameter> parameters);
ShardedGraph initial_state_graph(std::span<const HeldParameter> parameters, const Optimizer& optimizer);
/// Reshards are still implicit in the result.
ShardedGraph update_graph(std::span<const HeldParameter> parameters, BiasUpdate biases, const Optimizer& optimizer,
                          const Mesh& mesh, PipelinePlace place, std::span<const StepSum> sums, Overlap overlap,
                          Precision precision, bool limits_norm, DigitBits bits);

}  // namespace weft
