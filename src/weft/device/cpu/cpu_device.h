#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/device/device.h"

namespace weft {

struct DotUnit;
class TaskCensus;

struct CpuOptions {
  /// 0 means default_cpu_threads(local_ranks).
  int threads = 0;
  /// This rank among those on the same machine, which divide its cores.
  int local_rank = 0;
  int local_ranks = 1;
  /// One of cpu_instruction_sets(). Empty means the fastest.
  std::string instruction_set;
  /// Multiplies bf16. Unset means chosen_bf16_unit(), and null none.
  std::optional<const DotUnit*> bf16_unit;
  /// Gets every kernel's tasks, which then all run on the calling thread. It must outlive the device.
  TaskCensus* census = nullptr;
  /// Whether a row's, a sample's or a head's result must not depend on how many are computed with it.
  bool exact = false;
};

/// Starts threads, so a process that forks its ranks does that first. Kernels run on the calling thread and those
/// threads, and have finished when `launch` returns. Their results do not depend on the number of threads.
std::unique_ptr<Device> make_cpu_device(const CpuOptions& options = {});

/// A rank's share of the physical cores that the process's affinity and control groups allow; at least 1.
int default_cpu_threads(int local_ranks);

/// The instruction sets that have kernels and that this CPU can run, fastest first.
std::vector<std::string> cpu_instruction_sets();

}  // namespace weft
