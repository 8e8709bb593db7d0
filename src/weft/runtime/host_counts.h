// The host must know how many rows an all-to-all or an expert's matmul has, but a GPU works that out. Asking when they
// are needed would drain the GPU each time. So the copy starts right after the instruction that makes them, and stays
// on the host for all later readers, such as those of the backward pass.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "weft/device/links.h"
#include "weft/runtime/transfers.h"

namespace weft {

class HostCounts {
 public:
  /// For a list of instructions that run in order, by their place in it.
  struct Fetches {
    /// Each must be called after its instruction.
    std::multimap<size_t, std::function<void()>> starts;
    /// A grouped matmul gets KernelCall::expert_starts, an all-to-all its counts, and a FurtherRounds its loads.
    std::vector<ReadCounts> readers;
  };

  explicit HostCounts(Device& device) : device_(device) {}

  /// What it returns is valid while this lives.
  Fetches prepare(std::span<const Instruction> instructions, const AddressOf& at);

 private:
  struct Copy {
    DeviceMemory memory;
    std::span<const int32_t> values;
    std::unique_ptr<DeviceTransfer> transfer;
    /// Its last start among those of all copies, and the one whose ids `expert_starts` was made from.
    uint64_t serial = 0, counted = 0;
    std::vector<int32_t> expert_starts;
  };

  Copy& add_copy(const std::byte* from, size_t count);
  std::span<const int32_t> arrived(const Copy& copy);
  std::span<const int32_t> count_rows(Copy& ids, int64_t first_expert);

  Device& device_;
  std::list<Copy> copies_;
  /// Copies arrive in order, so one wait serves all that came before.
  uint64_t started_ = 0, arrived_ = 0;
};

}  // namespace weft
