#pragma once

#include <string>
#include <vector>

#include "weft/graph/graph.h"
#include "weft/sharding/sharding.h"

namespace weft {

/// A graph with global shapes, and how each of its values lies on a mesh.
struct ShardedGraph {
  Graph graph;
  std::vector<Sharding> shardings;

  static ShardedGraph replicated(Graph graph);

  const Sharding& of(Tensor tensor) const { return shardings[tensor.id]; }
  Tensor set(Tensor tensor, Sharding sharding) {
    shardings.resize(graph.values().size());
    shardings[tensor.id] = std::move(sharding);
    return tensor;
  }
};

std::string to_string(const Mesh& mesh, const ShardedGraph& sharded);

/// Throws unless every value has a possible sharding. Passes check their own results with it.
void verify_shardings(const ShardedGraph& sharded, const Mesh& mesh);

}  // namespace weft
