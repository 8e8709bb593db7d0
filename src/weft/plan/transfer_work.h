// What a transfer asks of the links, and how long a machine takes for it. Ranks fill one host after another,
// and hosts one rack after another.
#pragma once

#include <compare>
#include <cstdint>
#include <span>

#include "weft/compile/program/program.h"
#include "weft/plan/machine.h"

namespace weft {

/// `direct` goes to one other rank.
enum class TransferPattern : uint8_t { direct, all_to_all, all_gather, reduce_scatter, all_reduce };

struct GroupSpread {
  int64_t members = 1;
  int64_t hosts = 1;
  /// Where those lie: the first, and how many between it and the last have no member.
  int64_t first_host = 0, skipped_hosts = 0;

  auto operator<=>(const GroupSpread&) const = default;
};

/// `ranks` are in rising order.
GroupSpread spread_of(std::span<const int> ranks, int64_t ranks_per_host);

struct TransferWork {
  TransferPattern pattern = TransferPattern::direct;
  /// That each member sends.
  double bytes = 0;
  GroupSpread group;
  /// Whether its elements are narrower than f32.
  bool is_narrow = false;
  /// For routed tokens, the experts that each goes to. `bytes` then holds for even routing.
  int64_t experts_per_token = 0;

  auto operator<=>(const TransferWork&) const = default;
};

/// For a Collective, a StageSum or a Send.
TransferWork transfer_work(const Instruction& instruction, GroupSpread group);

struct LinkTime {
  /// How long it holds the link, if it has that to itself.
  double busy_s = 0;
  /// From then until it has arrived. Transfers that follow each other share this time.
  double latency_s = 0;
  /// What it takes from kernels that run beside it.
  double stolen_s = 0;
  /// The outermost link that it takes: 0 inside a host, 1 inside a rack, 2 beyond.
  size_t tier = 0;
};

LinkTime transfer_time(const TransferWork& work, const Machine& machine);

}  // namespace weft
