// Which CPUs a rank's threads run on, and which memory is near them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "weft/base/file.h"

namespace weft {

/// The operating system's numbers of some CPUs.
using CpuList = std::vector<int>;
/// The same for NUMA nodes.
using NodeList = std::vector<int>;

/// What this process may use.
struct Cores {
  std::vector<CpuList> cores;   // The allowed hardware threads of each physical core, neighbours adjacent.
  std::optional<double> quota;  // CPU seconds per second, if a control group limits them.
  std::map<int, int> node_of;   // For each of those CPUs, the NUMA node that is nearest.

  static Cores allowed();
};

/// The tightest CPU quota of this process's control groups (version 1 or 2) and their parents. `root` is "/".
std::optional<double> cgroup_quota(const fs::path& root);

/// One thread for each physical core that the quota pays for, shared among the ranks.
int default_threads(const Cores& machine, int local_ranks);

/// The CPUs for each thread of one rank. The lists are empty unless the job fills the machine exactly: a smaller job
/// may have neighbours that would choose the same cores, and a larger one needs the scheduler to move threads.
std::vector<CpuList> place_threads(const Cores& machine, int local_rank, int local_ranks, int threads);

/// The nodes of these seats. None if there is no choice, or the threads are free to move.
NodeList nodes_near(const Cores& machine, const std::vector<CpuList>& seats);

/// Where the calling thread may run.
CpuList current_cpus();
/// Keeps the calling thread on these CPUs, if there are any. Only speed depends on it, so a refusal is no error.
void stay_on(const CpuList& cpus);

}  // namespace weft
