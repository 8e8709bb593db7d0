// From one block to one rank's instructions: gives every value its local shape and its place in the arena.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/compile/arena.h"
#include "weft/compile/program.h"

namespace weft {

/// Where other calls may run between two parts of a block. What lives across such a pause goes into the slot.
struct Pauses {
  bool after_forward = false;
  bool before_weight_gradient = false;
};

struct LoweredBlock {
  std::vector<Instruction> instructions;
  size_t temporary_bytes = 0;
  size_t slot_bytes = 0;
  /// The most that is in use at once: in all, and in the slot alone.
  size_t live_bytes = 0;
  size_t live_slot_bytes = 0;
};

/// `program` has its buffers, which end at `temporaries_start`. `accumulators` numbers those that blocks add to.
LoweredBlock lower_block(const Module& module, const ShardedGraph& block, Pauses pauses, const Program& program,
                         size_t temporaries_start, std::map<std::string, size_t>& accumulators);

}  // namespace weft
