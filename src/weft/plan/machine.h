// What the simulator knows of a machine, as one rank sees it while the others are busy too. docs/formats.md describes
// the file.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// A factor by size: straight between its points over the logarithm of the size, level beyond them, and 1 without any.
struct Curve {
  /// Sizes rise.
  std::vector<std::pair<double, double>> points;

  double at(double size) const;
  bool operator==(const Curve&) const = default;
};

/// A kernel does `rate` of its work in a second, times each curve at its shape. See KernelWork.
struct KernelRate {
  double rate = 0;
  Curve by_size, by_rows, by_columns, by_depth;

  bool operator==(const KernelRate&) const = default;
};

struct MachineLink {
  /// Of one message, and so of each step round a ring.
  double latency_s = 0;
  /// Bytes that one rank sends in a second, while it receives as many.
  double bandwidth = 0;
  /// By the bytes that a rank sends in one transfer, and by the hosts that its group spans.
  Curve by_size, by_hosts;
  /// Multiplies the bandwidth of collectives that add.
  double reducing = 1;
  /// The share of a transfer's time that the kernels beside it lose: 1 where the rank's own cores move the bytes.
  double interference = 0;

  bool operator==(const MachineLink&) const = default;
};

/// What the host spends on handing work to a device. It runs ahead of the device, so this shows only if work is small.
struct LaunchTimes {
  double kernel_s = 0;
  double transfer_s = 0;
  /// More for each member of a collective; the second takes its place in a job whose pipeline crosses hosts.
  double member_s = 0;
  double piped_member_s = 0;

  bool operator==(const LaunchTimes&) const = default;
};

/// About how far the largest of `count` normal samples lies above their mean, as a factor.
double largest_of(int64_t count, double relative_deviation);

struct Machine {
  std::string name;
  /// "cpu" or "gpu".
  std::string device = "cpu";
  /// "fp32" or "bf16": what the peak and the kernels' rates hold for.
  std::string precision = "fp32";
  /// Whether `weft bench` took the figures.
  bool measured = false;
  /// Whether they were fitted to runs. If neither holds, they follow from a data sheet.
  bool fitted = false;
  /// False for hardware that Weft can plan for, but not run on.
  bool has_back_end = true;
  int64_t ranks_per_host = 1;
  /// Of each rank on a CPU.
  int64_t threads = 1;

  /// What a whole host of GPUs has for offloading, or 0 if that is not known.
  double host_memory_bytes = 0;

  // Of one rank.
  double peak_flops = 0;
  double memory_bytes = 0;
  /// What a GPU's driver and libraries take of that.
  double reserved_bytes = 0;

  /// Added to each kernel, and to each step.
  double kernel_s = 0;
  double step_s = 0;
  /// How much ranks differ in speed, as a relative deviation. All wait for the slowest.
  double spread = 0;
  /// Multiplies all kernels' rates, by the bytes of the arena: an allocator may struggle when memory is nearly full.
  Curve by_arena;
  LaunchTimes launch;
  /// By an op's name, or else by its family: "matmul", "attention" and "stream", which every profile has.
  std::map<std::string, KernelRate, std::less<>> kernels;
  MachineLink inside_host;
  /// Without it, a job cannot have more than `ranks_per_host` ranks.
  std::optional<MachineLink> between_hosts;
  /// Takes its place between the hosts of one rack or NVLink domain, which has `hosts_per_rack` of them.
  std::optional<MachineLink> inside_rack;
  int64_t hosts_per_rack = 1;
  /// The busiest rank's routed rows over the mean, by the ranks that share the experts. Without points, a usual skew.
  Curve expert_skew;

  bool is_gpu() const { return device == "gpu"; }
  /// By `expert_skew`, or else as if the ranks' rows deviated by 15%.
  double busiest_expert_rank(int64_t ranks) const;
  /// The relative error of a step's time within which three runs in four fell, on so many hosts and this kind of
  /// profile.
  double error_at(int64_t hosts, bool has_experts = false) const;
  bool operator==(const Machine&) const = default;
};

}  // namespace weft
