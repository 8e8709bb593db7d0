// From one block to one rank's instructions: gives every value its local shape and its place in the arena.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/compile/program.h"

namespace weft {

struct LoweredBlock {
  std::vector<Instruction> instructions;
  BlockMemory memory;
};

/// `program` has its buffers, which end at `temporaries_start`. `accumulators` numbers those that blocks add to.
LoweredBlock lower_block(const Module& module, const ShardedGraph& block, Pauses pauses, const Program& program,
                         size_t temporaries_start, std::map<std::string, size_t>& accumulators);

}  // namespace weft
