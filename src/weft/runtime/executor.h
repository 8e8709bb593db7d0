#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/compile/program.h"
#include "weft/device/device.h"
#include "weft/transfer/communicator.h"

namespace weft {

/// What a block does with the buffers that it accumulates into.
enum class Accumulation : uint8_t { begin, go_on };

/// Runs one rank's Program. All memory is taken, and all kernels and transfers are prepared, on construction.
class Executor {
 public:
  /// All three must outlive the executor.
  Executor(const Program& program, Device& device, Communicator& communicator);

  void run(std::string_view block, Accumulation accumulation = Accumulation::begin);

  const Program& program() const { return program_; }
  /// The arena and the kernels' workspace.
  size_t memory_bytes() const { return memory_bytes_; }
  /// This rank's part of a buffer.
  const Operand& buffer(const std::string& name) const;

  /// `at` counts bytes from the start of this rank's part.
  void write(const Operand& buffer, std::span<const std::byte> bytes, size_t at = 0);
  void read(const Operand& buffer, std::span<std::byte> bytes, size_t at = 0);
  float read_scalar(const Operand& buffer);

  /// Fills the arena and the workspace with NaN, so that reading what was never written shows.
  void poison();

 private:
  struct Compute {
    Kernel kernel;
    /// Runs in its place when an accumulation begins, if the two differ.
    Kernel opening;
  };
  struct Transfer {
    Exchange exchange;
    const std::byte* source;
    std::byte* destination;
  };
  using Action = std::variant<Compute, Transfer>;

  Action prepare(const Instruction& instruction);
  std::byte* address(const Operand& buffer, size_t at, size_t bytes) const;

  const Program& program_;
  Device& device_;
  Communicator& communicator_;
  size_t memory_bytes_;
  /// The arena, then the workspace.
  DeviceMemory memory_;
  std::map<std::string, std::vector<Action>, std::less<>> blocks_;
};

}  // namespace weft
