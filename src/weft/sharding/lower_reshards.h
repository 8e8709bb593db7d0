// After this pass no Reshard is left, only Collectives, and inputs and outputs lie as their buffers do.
//
// An input whose buffer lies otherwise is moved just ahead of its use, anew in each scope and direction, so that the
// copy is short-lived. An output is moved as soon as it exists. That is all there is to ZeRO.
#pragma once

#include <functional>

#include "weft/sharding/sharded_graph.h"

namespace weft {

using BufferSharding = std::function<const Sharding&(const std::string& name)>;

ShardedGraph lower_reshards(const ShardedGraph& source, const Mesh& mesh, const BufferSharding& buffer_sharding);

}  // namespace weft
