#pragma once

#include <functional>
#include <memory>

#include "weft/compile/program.h"
#include "weft/device/device.h"
#include "weft/transfer/communicator.h"
#include "weft/transfer/operation.h"

namespace weft {

/// A collective instruction, bound to its memory.
struct Transfer {
  std::unique_ptr<Operation> operation;
  /// Starts the operation, and waits for it unless the instruction has a ticket.
  std::function<void()> launch;
};

using AddressOf = std::function<std::byte*(const Operand&)>;

/// For an instruction that has a group.
Transfer prepare_transfer(const Instruction& instruction, const Program& program, const AddressOf& at, Device& device,
                          Communicator& communicator);

}  // namespace weft
