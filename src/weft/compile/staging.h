// From a graph of the whole model to the graphs and the calls of each pipeline rank.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "weft/compile/passes/exact.h"
#include "weft/compile/pipeline/calls.h"

namespace weft {

/// A graph of the whole model, with explicit reshards.
struct WholeGraph {
  std::string name;
  ShardedGraph sharded;
  std::set<std::string> weights;
  /// The objective's losses and metrics.
  std::map<std::string, Shape> sums;
  DigitBits digit_bits;
};

StagedGraph stage_graph(const WholeGraph& whole, const Mesh& mesh, const StagePartition& partition,
                        const Schedule& schedule);

/// Adds the stages that each rank calls, and returns the calls.
std::vector<std::vector<Call>> add_stages(Pipeline& pipeline, const Schedule& schedule, const Timeline& timeline,
                                          const GraphOfMicroBatch& graph_of, size_t threads = 1);

/// Gets a stage's graph before its module does, and the stage's number.
using AmendStage = std::function<void(Module&, ShardedGraph&, int stage)>;

/// A sequence with the graph's name, which takes the way of the first micro-batch's forward pass. Each of its messages
/// has a P2P buffer of its own.
void add_forward_sequence(Pipeline& pipeline, const WholeGraph& whole, const StagePartition& partition,
                          Schedule schedule, const AmendStage& amend = {});

}  // namespace weft
