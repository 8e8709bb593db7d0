#include "weft/device/cpu/cores.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <memory>
#include <set>
#include <string>

#include "weft/base/error.h"

namespace weft {
namespace {

/// The quota set in one control group's folder. No limit reads "max" in version 2 and -1 in version 1.
std::optional<double> folder_quota(const fs::path& folder) {
  double runtime = 0;
  double period = 0;
  std::ifstream(folder / "cpu.max") >> runtime >> period;
  std::ifstream(folder / "cpu.cfs_quota_us") >> runtime;
  std::ifstream(folder / "cpu.cfs_period_us") >> period;
  return runtime > 0 && period > 0 ? std::optional(runtime / period) : std::nullopt;
}

/// A CPU may have slower or smaller memory beside its main one, which hwloc lists first. A control group may leave it
/// none.
std::optional<int> nearest_node(hwloc_obj_t cpu) {
  hwloc_obj_t holder = cpu;
  while (holder != nullptr && holder->memory_arity == 0) holder = holder->parent;
  return holder == nullptr ? std::nullopt : std::optional(static_cast<int>(holder->memory_first_child->os_index));
}

}  // namespace

Cores Cores::allowed() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail("cannot read the CPU topology: {}", system_reason());
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(topology, hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_topology_load(topology) != 0 || hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    fail("cannot read the CPU topology: {}", system_reason());
  }
  Cores machine{.quota = cgroup_quota("/")};
  hwloc_obj_t last_core = nullptr;
  for (hwloc_obj_t cpu = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); cpu; cpu = cpu->next_cousin) {
    if (!hwloc_bitmap_isset(allowed.get(), cpu->os_index)) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, cpu);
    const auto number = static_cast<int>(cpu->os_index);
    if (!core || core != last_core) machine.cores.emplace_back();
    machine.cores.back().push_back(number);
    if (const std::optional<int> node = nearest_node(cpu)) machine.node_of[number] = *node;
    last_core = core;
  }
  return machine;
}

std::optional<double> cgroup_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may show its own group at the top of the mount, under any name: the walk up ends there.
    for (fs::path path = fs::path(group).relative_path();; path = path.parent_path()) {
      const std::optional<double> quota = folder_quota(root / "sys/fs/cgroup" / controllers / path);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (path.empty()) break;
    }
  }
  return tightest;
}

int default_threads(const Cores& machine, int local_ranks) {
  const auto cores = static_cast<double>(machine.cores.size());
  const auto usable = static_cast<int>(std::lround(std::min(cores, machine.quota.value_or(cores))));
  return std::max(1, usable / local_ranks);
}

std::vector<CpuList> place_threads(const Cores& machine, int local_rank, int local_ranks, int threads) {
  const size_t wanted = static_cast<size_t>(local_ranks) * threads;
  std::vector<CpuList> seats = machine.cores;
  if (wanted != seats.size()) {
    seats.clear();
    for (const CpuList& core : machine.cores) {
      for (const int cpu : core) seats.push_back({cpu});
    }
  }
  if (wanted != seats.size()) return std::vector<CpuList>(threads);
  const auto first = seats.begin() + static_cast<ptrdiff_t>(local_rank) * threads;
  return {first, first + threads};
}

NodeList nodes_near(const Cores& machine, const std::vector<CpuList>& seats) {
  std::set<int> all, near;
  for (const auto& [cpu, node] : machine.node_of) {
    all.insert(node);
    for (const CpuList& seat : seats) {
      if (std::ranges::count(seat, cpu) > 0) near.insert(node);
    }
  }
  return all.size() > 1 ? NodeList(near.begin(), near.end()) : NodeList();
}

CpuList current_cpus() {
  cpu_set_t set;
  CpuList cpus;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

void stay_on(const CpuList& cpus) {
  if (cpus.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

}  // namespace weft
