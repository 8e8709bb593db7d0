#include "weft/compile/pipeline/check.h"

#include <map>

#include "weft/base/error.h"
#include "weft/compile/pipeline/schedule_file.h"

namespace weft {
namespace {

/// Where the calls of one stage and micro-batch are. A `backward` is both gradients.
struct PairCalls {
  std::optional<RankEvent> forward;
  std::optional<RankEvent> input_gradient;
  std::optional<RankEvent> weight_gradient;
};

class ScheduleCheck {
 public:
  ScheduleCheck(const Schedule& schedule, std::string_view place) : schedule_(schedule), place_(place) {}

  std::vector<OrderedCall> run() {
    find_calls();
    for (int stage = 0; stage < schedule_.stages; ++stage) {
      for (int micro_batch = 0; micro_batch < schedule_.micro_batches; ++micro_batch) check_pair(stage, micro_batch);
    }
    std::vector<int> counts;
    std::vector<EventWait> waits;
    for (int rank = 0; rank < schedule_.ranks.size(); ++rank) {
      check_summation_order(rank);
      counts.push_back(static_cast<int>(schedule_.ranks[rank].size()));
      for (RankEvent at = {rank, 0}; at.index < counts.back(); ++at.index) {
        if (const auto from = source(call(at))) waits.push_back({at, *from});
      }
    }
    const WaitOrder result = order_events(counts, waits);
    if (!result.cycle.empty()) refuse_cycle(result.cycle);
    std::vector<OrderedCall> calls;
    calls.reserve(result.order.size());
    for (const RankEvent at : result.order) calls.push_back({at, source(call(at))});
    return calls;
  }

 private:
  const StageCall& call(RankEvent at) const { return schedule_.ranks[at.rank][at.index]; }
  std::string name(RankEvent at) const { return call_name(call(at)); }
  std::string located(RankEvent at) const {
    return fmt::format("{} (rank {}, call {})", name(at), at.rank, at.index + 1);
  }
  PairCalls& pair(int stage, int micro_batch) {
    return pairs_[static_cast<size_t>(stage) * schedule_.micro_batches + micro_batch];
  }

  void find_calls() {
    check_schedule_size(schedule_.stages, schedule_.micro_batches, place_);
    pairs_.resize(static_cast<size_t>(schedule_.stages) * schedule_.micro_batches);
    for (int rank = 0; rank < schedule_.ranks.size(); ++rank) {
      if (schedule_.ranks[rank].empty()) refuse("{}: rank {} has no calls; give it a stage", place_, rank);
      for (RankEvent at = {rank, 0}; at.index < schedule_.ranks[rank].size(); ++at.index) record(at);
    }
  }

  void record(RankEvent at) {
    const auto [work, stage, micro_batch] = call(at);
    if (stage < 0 || stage >= schedule_.stages || micro_batch < 0 || micro_batch >= schedule_.micro_batches) {
      refuse("{}: {} is outside the {} stages and {} micro-batches; remove it", place_, located(at), schedule_.stages,
             schedule_.micro_batches);
    }
    const auto claim = [&](std::optional<RankEvent>& slot) {
      if (slot) refuse("{}: {} repeats the work of {}; remove one of them", place_, located(at), located(*slot));
      slot = at;
    };
    PairCalls& calls = pair(stage, micro_batch);
    if (work == Work::forward) claim(calls.forward);
    if (work == Work::input_gradient || work == Work::backward) claim(calls.input_gradient);
    if (work == Work::weight_gradient || work == Work::backward) claim(calls.weight_gradient);
  }

  void check_pair(int stage, int micro_batch) {
    const auto present = [&](const std::optional<RankEvent>& at, Work work) {
      if (at) return *at;
      refuse("{}: {} is missing; each stage needs F, and either B and W or BW, for each of the {} micro-batches",
             place_, call_name({work, stage, micro_batch}), schedule_.micro_batches);
    };
    const PairCalls& calls = pair(stage, micro_batch);
    const RankEvent forward = present(calls.forward, Work::forward);
    const RankEvent input_gradient = present(calls.input_gradient, Work::input_gradient);
    check_follows(forward, input_gradient);
    check_follows(input_gradient, present(calls.weight_gradient, Work::weight_gradient));
  }

  void check_follows(RankEvent first, RankEvent second) const {
    if (first.rank == second.rank && first.index <= second.index) return;
    refuse("{}: {} needs what {} leaves in memory; put it later on the same rank", place_, located(second),
           located(first));
  }

  void check_summation_order(int rank) const {
    std::map<int, RankEvent> latest;
    for (RankEvent at = {rank, 0}; at.index < schedule_.ranks[rank].size(); ++at.index) {
      if (call(at).work != Work::weight_gradient && call(at).work != Work::backward) continue;
      RankEvent& before = latest.try_emplace(call(at).stage, at).first->second;
      if (call(before).micro_batch > call(at).micro_batch) {
        refuse("{}: {} comes after {}; a rank adds a stage's weight gradients in rising order of micro-batch", place_,
               located(at), located(before));
      }
      before = at;
    }
  }

  std::optional<RankEvent> source(const StageCall& call) {
    if (call.work == Work::weight_gradient) return {};
    const int neighbour = call.stage + (call.work == Work::forward ? -1 : 1);
    if (neighbour < 0 || neighbour == schedule_.stages) return {};
    const PairCalls& calls = pair(neighbour, call.micro_batch);
    return call.work == Work::forward ? calls.forward : calls.input_gradient;
  }

  [[noreturn]] void refuse_cycle(std::span<const EventWait> cycle) const {
    std::string lines;
    for (size_t i = 0; i < cycle.size(); ++i) {
      const RankEvent next = cycle[(i + 1) % cycle.size()].waiter;
      lines += fmt::format("  {} waits for {}", located(cycle[i].waiter), located(cycle[i].awaited));
      lines += next == cycle[i].awaited ? "\n" : fmt::format(", which comes after {}\n", name(next));
    }
    refuse("{}: these calls wait for each other in a cycle:\n{}Move an awaited call before the one that it comes after",
           place_, lines);
  }

  const Schedule& schedule_;
  std::string_view place_;
  std::vector<PairCalls> pairs_;
};

}  // namespace

void check_schedule_size(int64_t stages, int64_t micro_batches, std::string_view place) {
  // Checking this many takes about a gigabyte.
  constexpr int64_t most_pairs = int64_t{1} << 22;
  if (stages >= 1 && micro_batches >= 1 && stages <= most_pairs / micro_batches) return;
  refuse("{}: cannot schedule {} stages with {} micro-batches; each must be at least 1, and their product at most {}",
         place, stages, micro_batches, most_pairs);
}

std::vector<OrderedCall> check_schedule(const Schedule& schedule, std::string_view place) {
  return ScheduleCheck(schedule, place).run();
}

}  // namespace weft
