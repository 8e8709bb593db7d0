#pragma once

#include <set>
#include <string>

#include "weft/compile/layout/layout.h"
#include "weft/objectives/objective.h"
#include "weft/sharding/expand.h"
#include "weft/sharding/propagation.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

/// The model and its loss, with a sharding for every value and the reasons for it. Reshards are still implicit.
struct ShardedForward : Propagated {
  std::set<std::string> weights;
  /// Those that are not frozen.
  std::set<std::string> trained;
};

/// Gives the sequence mixers another form than that for the context ranks.
using MixerForms = std::function<Graph(const Graph&)>;

ShardedForward shard_forward(const Model& model, const Objective& objective, const Layout& layout,
                             const BatchSpec& spec, Quantization quantization = {}, const MixerForms& forms = {});

}  // namespace weft
