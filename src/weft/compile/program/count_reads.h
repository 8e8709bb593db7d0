// NCCL and cuBLASLt take their sizes from the host, which must therefore read some of what a GPU has worked out.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "weft/compile/program/program.h"

namespace weft {

struct CountRead {
  /// Instructions, by their place in the list. There is no writer if the counts come from outside it.
  size_t reader = 0;
  std::optional<size_t> writer;
  /// A grouped matmul's ids, an all-to-all's counts, or the loads of a FurtherRounds.
  const Operand* counts = nullptr;
};

/// In the order of the readers.
std::vector<CountRead> count_reads(std::span<const Instruction> instructions);

}  // namespace weft
