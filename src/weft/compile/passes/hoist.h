#pragma once

#include <set>
#include <string>

#include "weft/compile/module.h"

namespace weft {

/// For a graph that runs many times on the same weights. What depends on them alone, be it only the gather of one that
/// the module holds in shards, moves into a new graph `name` of the module. Its results become generation buffers,
/// which `stage` then reads. Returns false, and changes nothing, if there is no such work.
bool hoist_weight_work(Module& module, ShardedGraph& stage, const std::set<std::string>& weights,
                       const std::string& name);

}  // namespace weft
