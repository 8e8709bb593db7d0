#pragma once

#include <functional>
#include <set>
#include <vector>

#include "weft/compile/program/program.h"
#include "weft/device/device.h"
#include "weft/transfer/communicator.h"

namespace weft {

/// A collective instruction, bound to its memory.
struct Transfer {
  /// Starts it, and waits for it unless the instruction has a handle.
  std::function<void()> launch;
  std::function<void()> wait;
};

using AddressOf = std::function<std::byte*(const Operand&)>;

/// The groups that a rank has transfers in, counting a pair for each rank that it has messages with.
std::set<std::vector<int>> linked_groups(const Program& program);
/// Comes first for a device that has links of its own. All ranks call it.
void connect_links(DeviceLinks& links, const Program& program, Communicator& communicator);

/// For an instruction that has a group, and for a HostCopy. `counts` reads those of a RaggedAllToAll.
Transfer prepare_transfer(const Instruction& instruction, const Program& program, const AddressOf& at,
                          const ReadCounts& counts, Device& device, Communicator& communicator);

}  // namespace weft
