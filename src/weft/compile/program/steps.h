// The form of a graph between graph and instructions: one rank's steps in order, with sums fused into their
// producers, and outputs written straight into their buffers wherever that is safe.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/sharding/sharded_graph.h"

namespace weft {

struct StepResult {
  ValueId value;
  std::optional<ValueId> accum_input;
  /// The buffer that it is written to, or "" for a temporary.
  std::string buffer;
  /// Whether it is added to that buffer.
  bool accumulates = false;
};

/// Some of a step's tokens. See overlap/chunks.h.
struct StepChunk {
  size_t index = 0;
  /// In [batch, seq].
  Box rows;
  /// Which inputs have those dimensions. All results do.
  std::vector<bool> cut_inputs;
};

struct Step {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<StepResult> results;
  Place place;
  /// As in Instruction. A collective reads its inputs until its Await.
  std::optional<int> handle;
  /// Whether it runs in one kernel with the step before it. See fusion.h.
  bool joins_previous = false;
  std::optional<StepChunk> chunk;

  /// A view has no instruction, unless it awaits something.
  bool runs() const { return handle || !op->is_view(); }
  template <typename OpType>
  const OpType* as() const {
    return dynamic_cast<const OpType*>(op.get());
  }
  /// The inputs, then the accumulation inputs.
  std::vector<ValueId> reads() const;
};

/// Where a call of that phase starts. Views do not count, since they leave no instruction to start at.
size_t first_step_of(const std::vector<Step>& steps, Phase phase);

/// A step that copies into a buffer has its input's id as its result too.
std::vector<Step> make_steps(const ShardedGraph& sharded, const Mesh& mesh, int rank, bool fuses_sums = true);

}  // namespace weft
