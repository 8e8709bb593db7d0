// What a kernel has to do, from its local shapes alone, and how long a machine takes for that.
#pragma once

#include <string_view>
#include <vector>

#include "weft/compile/program/program.h"
#include "weft/plan/machine.h"

namespace weft {

namespace families {
inline constexpr std::string_view matmul = "matmul", attention = "attention", stream = "stream";
inline constexpr std::string_view all[] = {matmul, attention, stream};
/// Of offloading, in bytes: the kernels of a GPU's host, and the copies one way. A profile need not have them.
inline constexpr std::string_view host = "host", host_copy = "host_copy";
}  // namespace families

/// | family    | size                   | rows                  | columns            | depth         |
/// | matmul    | FLOPs                  | of the result         | of the result      | summed over   |
/// | attention | FLOPs, as MFU counts   | queries of a sample   | keys               | a head's size |
/// | stream    | bytes read and written | of the largest tensor | its last dimension | 1             |
struct KernelWork {
  /// The op's name. That of a later part of a fused kernel is "fused".
  std::string_view op;
  std::string_view family;
  double size = 0;
  double rows = 1, columns = 1, depth = 1;
  /// Against its family's rate, where profiles do not measure the difference.
  double speed = 1;
  /// For routed rows, the ranks that share them. `size` is an even share, and all wait for the busiest.
  int64_t expert_ranks = 1;
  /// A GPU multiplies for each expert on its own.
  int64_t launches = 1;

  auto operator<=>(const KernelWork&) const = default;
};

/// Most kernels are one piece of work. A fused one has one for each part, and the loss its matmuls and a stream.
std::vector<KernelWork> kernel_work(const Instruction& instruction);

/// Without Machine::kernel_s, which an instruction pays once.
double work_seconds(const KernelWork& work, const Machine& machine);

}  // namespace weft
