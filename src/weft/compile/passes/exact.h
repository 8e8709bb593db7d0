// --exact, as a policy: every layout computes the graph for one device, op for op and rounding for rounding. Ranks
// split only sums whose order cannot matter. Those over samples and over a token's experts are made so, and for any
// other the ranks split the result instead. See docs/exact.md.
#pragma once

#include <set>
#include <string>

#include "weft/compile/passes/precision.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

/// Of a step's binned sums. 0 if the sums are plain floats.
struct DigitBits {
  int gradients = 0, metrics = 0;
};

/// Every op that some layout would expand is expanded.
Graph fully_expanded(Graph graph);

/// For a differentiated graph in a step of `batch` samples. `metrics` are its outputs other than gradients.
DigitBits digit_bits_for(const Graph& graph, const std::set<std::string>& metrics, int64_t batch);

/// Takes a graph whose reshards are implicit. Refuses one whose accumulators are not plain sums over samples. In
/// evaluation, a scalar that is such a sum becomes the vector of its terms.
ShardedGraph with_exact_sums(const ShardedGraph& source, const std::set<std::string>& metrics, DigitBits bits);

/// Recompute and stages part a value from some of its readers. Afterwards that changes no value's type.
ShardedGraph with_pinned_types(const ShardedGraph& source, const BufferType& buffer_type);

/// The SplitRule of --exact.
bool splits_exactly(const Node& node, const FactorRule& rule, int factor);

/// Refuses a stage, with its types, that rounds a value only to send it.
void check_exact_messages(const Graph& stage);

}  // namespace weft
