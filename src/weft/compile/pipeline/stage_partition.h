// Which layers go to which stage. What comes before the first layer is on the first stage, and what follows the last
// layer on the last stage. A stage may have no layer. A teacher's layers are cut on their own, always by cost.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/compile/pipeline/schedule.h"
#include "weft/graph/graph.h"

namespace weft {

struct StagePartition {
  /// How many layers each stage has.
  std::vector<int64_t> layers;
  std::map<std::string, int> stage_of_scope;
  /// Modelled from each op's FLOPs and bytes, and above 0.
  std::vector<StageTimes> times;
  /// Empty without a teacher.
  std::vector<int64_t> teacher_layers;
};

/// Cuts a graph of the forward and backward pass as `layers` says, or, if that is empty, as evenly by cost as possible.
StagePartition partition_stages(const Graph& graph, int stages, std::vector<int64_t> layers = {});

}  // namespace weft
