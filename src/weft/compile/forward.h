#pragma once

#include <set>
#include <string>

#include "weft/compile/layout.h"
#include "weft/models/model.h"
#include "weft/sharding/propagation.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

/// A block that reads samples. Its inputs are NAME.tokens, .ordinals, .positions, .keys, .targets and .weights.
struct SampleBlock {
  std::string name;
  /// Over all ranks.
  int64_t samples = 0;
  int64_t seq = 0;
  bool training = false;
  /// As in TrainingSettings.
  bool whole_samples = false;
};

/// The model and its loss, with a sharding for every value and the reasons for it. Reshards are still implicit.
struct ShardedForward {
  ShardedGraph sharded;
  Annotations annotations;
  Propagation propagation;
  std::set<std::string> weights;
  /// Those that are not frozen.
  std::set<std::string> trained;
};

/// In training the loss accumulates in this buffer. In evaluation it replaces NAME.loss.
inline constexpr std::string_view loss_name = "loss";

ShardedForward shard_forward(const Model& model, const Layout& layout, const SampleBlock& block);

}  // namespace weft
