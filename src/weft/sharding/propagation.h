// Spreads annotated axes through a graph, forward and backward, knowing each op only by its FactorRule.
#pragma once

#include <vector>

#include "weft/sharding/annotations.h"

namespace weft {

/// How an op settles a conflict: two axes that want one factor, or two factors that want one axis.
enum class Strategy : uint8_t {
  shardy,  // as OpenXLA Shardy does: a factor takes what all agree on, and the largest tensor's factor goes first
  bytes,   // by the bytes that the reshards around the op would move
};

/// How an axis came to split a dimension of a value.
struct Arrival {
  ValueId value;
  size_t dim;
  AxisRef axis;
  /// The neighbour that it came from, or -1 if `value` is annotated with it or it is a manual axis of `node`.
  ValueId from = -1;
  /// The node that it came through. None for an annotation, and between the members of a group.
  NodeId node = no_node;
};

struct Propagation {
  /// One for each value. Only annotations make one partial.
  std::vector<Sharding> shardings;
  /// For each value, in the order in which they happened.
  std::vector<std::vector<Arrival>> arrivals;

  /// The way of an axis that splits `value`, back to the annotated value, which comes last.
  std::vector<Arrival> trace(ValueId value, AxisRef axis) const;
};

/// Refuses an impossible annotation or group, naming the value and the annotation's origin.
Propagation propagate(const Graph& graph, const Mesh& mesh, const Annotations& annotations,
                      Strategy strategy = Strategy::shardy);

}  // namespace weft
