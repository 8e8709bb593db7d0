#include "weft/sharding/sharded_graph.h"

#include "weft/base/error.h"
#include "weft/graph/print.h"

namespace weft {

ShardedGraph ShardedGraph::replicated(Graph graph) {
  ShardedGraph result{std::move(graph)};
  for (const Value& value : result.graph.values()) {
    result.shardings.push_back(Sharding::replicated(value.type.shape.size()));
  }
  return result;
}

std::string to_string(const Mesh& mesh, const ShardedGraph& sharded) {
  return to_string(sharded.graph, [&](ValueId id) { return " " + to_string(mesh, sharded.shardings[id]); });
}

void verify_shardings(const ShardedGraph& sharded, const Mesh& mesh) {
  const std::vector<Value>& values = sharded.graph.values();
  if (sharded.shardings.size() != values.size()) fail("a pass left values without a sharding");
  for (ValueId id = 0; id < values.size(); ++id) {
    const std::string fault = find_fault(mesh, sharded.shardings[id], values[id].type.shape.size());
    if (!fault.empty()) fail("a pass gave {} an impossible sharding: {}", describe(sharded.graph, id), fault);
  }
}

}  // namespace weft
