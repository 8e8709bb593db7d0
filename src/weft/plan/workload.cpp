#include "weft/plan/workload.h"

#include <algorithm>
#include <map>
#include <set>

#include "weft/compile/passes/offload.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/compile/program/count_reads.h"
#include "weft/compile/training.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// The number of a key, in the order in which the keys first came.
template <typename Key>
int32_t number_in(std::map<Key, int32_t>& numbers, Key key) {
  return numbers.try_emplace(std::move(key), static_cast<int32_t>(numbers.size())).first->second;
}

template <typename Key>
std::vector<Key> keys_by_number(const std::map<Key, int32_t>& numbers) {
  std::vector<Key> keys(numbers.size());
  for (const auto& [key, number] : numbers) keys[number] = key;
  return keys;
}

/// What the ranks' workloads share.
struct WorkTables {
  std::map<std::vector<KernelWork>, int32_t> kernels;
  std::map<TransferWork, int32_t> transfers;
  /// By its ranks, and by how many of their syncs came before it.
  std::map<std::pair<std::vector<int>, int>, int32_t> syncs;
  /// Messages are known by their tags, and syncs are numbered from above those.
  int32_t first_sync = 0;
};

class RankDigest {
 public:
  RankDigest(const Program& program, int64_t ranks_per_host, WorkTables& tables)
      : program_(program), ranks_per_host_(ranks_per_host), tables_(tables) {}

  RankWorkload run(std::string_view sequence) && {
    std::map<std::string_view, int32_t> starts;
    for (const ProgramCall& call : program_.sequences.find(sequence)->second) {
      const std::vector<Instruction>& graph = program_.graphs.at(call.graph);
      const auto [entry, is_new] = starts.try_emplace(call.graph, static_cast<int32_t>(rank_.activities.size()));
      if (is_new) add_graph(graph, call.graph == graphs::update);
      const int32_t start = entry->second;
      rank_.calls.emplace_back(start + call.begin, start + call.end);
      for (size_t index = call.begin; index < call.end; ++index) {
        const Activity::Kind kind = rank_.activities[start + index].kind;
        if (kind == Activity::Kind::sync) add_sync(graph[index]);
        if (kind == Activity::Kind::send) add_send(graph[index], call.endpoint_of(graph[index]));
        if (kind == Activity::Kind::receive) {
          rank_.contacts.push_back({static_cast<int32_t>(call.endpoint_of(graph[index]).tag)});
        }
      }
    }
    rank_.groups = static_cast<int32_t>(groups_.size());
    return std::move(rank_);
  }

 private:
  struct Group {
    int32_t number;
    GroupSpread spread;
  };

  Group group_of(const std::vector<int>& ranks) {
    return {number_in(groups_, ranks), spread_of(ranks, ranks_per_host_)};
  }

  int32_t transfer_of(const Instruction& instruction, const Group& group) {
    return number_in(tables_.transfers, transfer_work(instruction, group.spread));
  }

  void add_graph(const std::vector<Instruction>& graph, bool is_update) {
    using enum Activity::Kind;
    const size_t first = rank_.activities.size();
    std::map<int, int32_t> started;
    for (const Instruction& instruction : graph) {
      Activity activity{.is_awaited = instruction.handle.has_value()};
      if (instruction.is_kernel()) {
        activity = {kernel, false, number_in(tables_.kernels, kernel_work(instruction))};
      } else if (const auto* copy = instruction.as<HostCopy>()) {
        activity = {host_copy, true, number_in(tables_.kernels, kernel_work(instruction)), copy->to_host ? 1 : 0};
      } else if (instruction.as<Await>() != nullptr) {
        activity = {await, false, started.at(*instruction.handle)};
      } else if (const auto* move = instruction.as<Collective>()) {
        auto known = groups_along_.find(move->axes);
        if (known == groups_along_.end()) {
          known = groups_along_.emplace(move->axes, group_of(program_.group_of(instruction))).first;
        }
        activity = {collective, activity.is_awaited, transfer_of(instruction, known->second), known->second.number};
      } else {
        activity.kind = instruction.as<StageSum>() != nullptr ? sync
                        : instruction.as<Send>() != nullptr   ? send
                                                              : receive;
      }
      if (activity.is_awaited) started[*instruction.handle] = static_cast<int32_t>(rank_.activities.size());
      activity.is_of_update = is_update;
      rank_.activities.push_back(activity);
    }
    std::set<size_t> fetched;
    for (const CountRead& read : count_reads(graph)) {
      if (read.writer && fetched.insert(*read.writer).second)
        rank_.activities[first + read.reader].counted_by = static_cast<int32_t>(first + *read.writer);
    }
  }

  void add_sync(const Instruction& instruction) {
    const std::vector<int> ranks = program_.group_of(instruction);
    const Group group = group_of(ranks);
    const int32_t number = number_in(tables_.syncs, std::pair(ranks, syncs_with_[ranks]++));
    rank_.contacts.push_back({tables_.first_sync + number, transfer_of(instruction, group), group.number});
  }

  void add_send(const Instruction& instruction, const Endpoint& endpoint) {
    const auto [entry, is_new] = sends_.try_emplace({&instruction, endpoint.peer});
    if (is_new) {
      const int own = program_.job_rank(),
                peer = endpoint.peer * static_cast<int>(program_.mesh.size()) + program_.rank;
      const Group group =
          group_of(own == peer ? std::vector{own} : std::vector{std::min(own, peer), std::max(own, peer)});
      entry->second = {0, transfer_of(instruction, group), group.number};
    }
    rank_.contacts.push_back({static_cast<int32_t>(endpoint.tag), entry->second.transfer, entry->second.group});
  }

  const Program& program_;
  int64_t ranks_per_host_;
  WorkTables& tables_;
  RankWorkload rank_;
  std::map<std::vector<int>, int32_t> groups_;
  std::map<Axes, Group> groups_along_;
  std::map<std::vector<int>, int> syncs_with_;
  std::map<std::pair<const Instruction*, int>, Contact> sends_;
};

}  // namespace

Workload step_workload(std::span<const Program> programs, int64_t ranks_per_host, std::string_view sequence) {
  WorkTables tables;
  for (const Program& program : programs) {
    for (const ProgramCall& call : program.sequences.find(sequence)->second) {
      for (const auto& [message, endpoint] : call.endpoints) {
        tables.first_sync = std::max(tables.first_sync, static_cast<int32_t>(endpoint.tag) + 1);
      }
    }
  }
  Workload workload;
  for (const Program& program : programs)
    workload.ranks.push_back(RankDigest(program, ranks_per_host, tables).run(sequence));
  workload.kernels = keys_by_number(tables.kernels);
  workload.transfers = keys_by_number(tables.transfers);
  workload.contact_ids = tables.first_sync + static_cast<int32_t>(tables.syncs.size());
  workload.job_ranks = std::ssize(programs) * programs.front().mesh.size();
  workload.largest_arena_bytes = std::ranges::max_element(programs, {}, &Program::arena_bytes)->arena_bytes;
  workload.pipeline_crosses_hosts = programs.size() > 1 && workload.job_ranks > ranks_per_host;
  return workload;
}

}  // namespace weft
