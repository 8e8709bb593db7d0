#include "weft/plan/transfer_work.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/host_routing.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

bool adds(const TransferWork& work) {
  return work.pattern == TransferPattern::reduce_scatter || work.pattern == TransferPattern::all_reduce;
}

double usable_bandwidth(const MachineLink& link, const TransferWork& work) {
  return link.bandwidth * link.by_size.at(work.bytes) * link.by_hosts.at(static_cast<double>(work.group.hosts)) *
         (adds(work) ? link.reducing : 1);
}

int64_t racks_of(const GroupSpread& group, int64_t hosts_per_rack) {
  const int64_t last_host = group.first_host + group.hosts + group.skipped_hosts - 1;
  return std::min(group.hosts, last_host / hosts_per_rack - group.first_host / hosts_per_rack + 1);
}

/// The part of a rank's bytes that leaves its host or rack, where the group spans `places` of those. What goes hosts
/// first, or round NCCL's rings, leaves each place only once, and the members there take turns at that.
double share_leaving(const TransferWork& work, int64_t places, const Machine& machine) {
  if (places == 1) return 0;
  if (work.pattern == TransferPattern::direct) return 1;
  const auto members = static_cast<double>(work.group.members), count = static_cast<double>(places);
  const double straight = (members - members / count) / (members - 1);
  if (work.pattern == TransferPattern::all_to_all) return straight;
  if (!adds(work) || !work.is_narrow || machine.is_gpu()) return count / members;
  if (!narrow_sums_go_hosts_first(work.group.members, work.group.hosts)) return straight;
  // Weft's own routes pass the sum on in fp32. An all-reduce's other half is the result, which is narrow again.
  return (work.pattern == TransferPattern::all_reduce ? 1.5 : 2) * count / members;
}

/// Whether the pieces for other hosts first go to a gateway on their own.
bool goes_in_bundles(const TransferWork& work, const Machine& machine) {
  return work.pattern == TransferPattern::all_to_all && !machine.is_gpu() &&
         all_to_all_bundles(work.group.members, work.group.hosts) &&
         work.bytes <= static_cast<double>(most_bundled_bytes * (work.group.members - 1));
}

/// The tokens that reach the busiest rank, over those that reach any with even routing. A token goes to a rank only
/// once, so a rank that gets nearly all of them anyway can get little more.
double token_skew(const TransferWork& work, const Machine& machine) {
  if (work.experts_per_token == 0) return 1;
  const auto reaching = [&](double rows) {
    return 1 -
           std::pow(1 - rows / static_cast<double>(work.group.members), static_cast<double>(work.experts_per_token));
  };
  return reaching(machine.busiest_expert_rank(work.group.members)) / reaching(1);
}

/// Messages that follow each other. A small all-reduce goes up and down a tree; the rest go round a ring.
double message_steps(const TransferWork& work) {
  const auto members = static_cast<double>(work.group.members);
  switch (work.pattern) {
    case TransferPattern::all_gather:
    case TransferPattern::reduce_scatter: return members - 1;
    case TransferPattern::all_reduce: return 2 * std::ceil(std::log2(members));
    default: return 1;
  }
}

}  // namespace

GroupSpread spread_of(std::span<const int> ranks, int64_t ranks_per_host) {
  GroupSpread spread{std::ssize(ranks), 1, ranks.front() / ranks_per_host};
  for (size_t i = 1; i < ranks.size(); ++i) spread.hosts += ranks[i] / ranks_per_host != ranks[i - 1] / ranks_per_host;
  spread.skipped_hosts = ranks.back() / ranks_per_host - spread.first_host + 1 - spread.hosts;
  return spread;
}

TransferWork transfer_work(const Instruction& instruction, GroupSpread group) {
  const auto held = static_cast<double>(instruction.inputs[0].bytes());
  const double others = 1 - 1 / static_cast<double>(group.members);
  const bool is_narrow = instruction.inputs[0].global.dtype != DType::f32;
  if (instruction.as<Send>() != nullptr) return {TransferPattern::direct, held, group};
  const auto* collective = instruction.as<Collective>();
  switch (collective == nullptr ? CollectiveKind::all_reduce : collective->kind) {
    case CollectiveKind::all_reduce: return {TransferPattern::all_reduce, 2 * held * others, group, is_narrow};
    case CollectiveKind::reduce_scatter: return {TransferPattern::reduce_scatter, held * others, group, is_narrow};
    case CollectiveKind::all_gather:
      return {TransferPattern::all_gather, static_cast<double>(instruction.outputs[0].bytes()) * others, group};
    case CollectiveKind::all_to_all: {
      const auto* routed = instruction.as<RaggedAllToAll>();
      const double filled = instruction.inputs[0].filled.value_or(1);
      return {TransferPattern::all_to_all, held * others * filled, group, is_narrow,
              routed != nullptr ? routed->experts_per_token : 0};
    }
    default: return {TransferPattern::direct, held, group};
  }
}

LinkTime transfer_time(const TransferWork& work, const Machine& machine) {
  if (work.group.members == 1) return {};
  if (work.group.hosts > 1 && !machine.between_hosts) fail("machine {} has no link between hosts", machine.name);
  const double off_host = share_leaving(work, work.group.hosts, machine),
               off_rack = share_leaving(work, racks_of(work.group, machine.hosts_per_rack), machine);
  const double bytes = work.bytes * token_skew(work, machine);
  LinkTime time;
  const MachineLink* outermost = &machine.inside_host;
  // The tiers work side by side.
  const auto carry = [&](size_t tier, const MachineLink& link, double share) {
    time.busy_s = std::max(time.busy_s, bytes * share / usable_bandwidth(link, work));
    time.tier = tier;
    outermost = &link;
  };
  const bool bundled = goes_in_bundles(work, machine);
  const double own_gateway = static_cast<double>(work.group.hosts) / static_cast<double>(work.group.members);
  carry(0, machine.inside_host, 1 - off_host * (bundled ? own_gateway : 1));
  if (machine.inside_rack && off_host > off_rack) carry(1, *machine.inside_rack, off_host - off_rack);
  if (machine.between_hosts && off_rack > 0) carry(2, *machine.between_hosts, off_rack);
  time.latency_s = message_steps(work) * outermost->latency_s + (bundled ? machine.inside_host.latency_s : 0);
  time.stolen_s = time.busy_s * outermost->interference;
  return time;
}

}  // namespace weft
