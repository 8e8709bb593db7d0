#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"
#include "weft/config/transfer_config.h"

namespace weft {

constexpr double most_ranks = 1 << 20;

/// How the work is split over ranks. A resume may take another layout, so it inherits none of these.
struct LayoutConfig {
  std::optional<int64_t> ranks;
  std::optional<int64_t> dp;
  int64_t tp = 1;
  bool sp = false;
  int64_t cp = 1;
  std::string cp_mode = "ring";
  int64_t ep = 1;
  std::optional<int64_t> expert_tp;
  /// The fewest data ranks that --ep allows.
  int64_t least_dp() const;
  int64_t pp = 1;
  std::string pipeline = "1f1b";
  std::optional<int64_t> vpp;
  std::optional<double> max_activations;
  std::vector<int64_t> cut;
  int64_t zero = 0;
  std::optional<int64_t> zero_group;
  std::vector<std::string> shard;
  TransferConfig transfer;
  /// No option. In a job that a launcher has started, it stands in for this machine's free memory, or its GPUs'.
  std::optional<uint64_t> joined_free_bytes;
  /// No option. In such a job, the most ranks that share a host.
  std::optional<int64_t> joined_neighbours;
  std::string layout = "given";
  /// No option. Whether --layout auto chose it.
  bool micro_batch_is_planned = false;
  std::string machine = "local";
  std::string recompute = "auto";
  std::string memory;
  std::string overlap = "on";
  std::string offload = "none";
  int64_t decode_batch = 64;

  bool joins_a_job() const { return joined_free_bytes || (transfer.transport == "mpi" && ranks > 1); }
};

Options layout_rows(LayoutConfig& config);

/// Fills in --ranks and --dp.
void resolve_ranks(LayoutConfig& config);

/// How many of so many sequences each data or context rank decodes at once.
int64_t decode_rows(const LayoutConfig& config, int64_t sequences);

/// The value of --memory, which must be given.
uint64_t memory_bytes(const LayoutConfig& config);

}  // namespace weft
