#include "weft/plan/simulator.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "weft/base/error.h"
#include "weft/compile/program/expert_room.h"

namespace weft {
namespace {

struct KernelSeconds {
  double matmuls = 0, attention = 0, other = 0;
  /// What the host takes for the launches after the first.
  double launching = 0;

  double total() const { return matmuls + attention + other; }
};

/// A message or a sync.
struct Encounter {
  /// How many have yet to come. It is unknown until the first has.
  int64_t missing = -1;
  /// When the last one came, and when the data is there.
  double met_s = 0, done_s = 0;
};

/// A row that overflows takes part in 14 matmuls, where others take part in 9.
double with_further_rounds(double load) { return load + 5.0 / 9 * std::max(0.0, load - expert_room_factor); }

/// What all ranks of the simulation share.
struct SimulatedJob {
  SimulatedJob(const Workload& workload, const Machine& machine)
      : workload(workload), launch(machine.launch), encounters(workload.contact_ids) {
    if (workload.pipeline_crosses_hosts) launch.member_s = std::max(launch.member_s, launch.piped_member_s);
    const double slowest = largest_of(workload.job_ranks, machine.spread);
    const double stretch = slowest / machine.by_arena.at(static_cast<double>(workload.largest_arena_bytes));
    for (const std::vector<KernelWork>& parts : workload.kernels) {
      KernelSeconds& seconds = kernels.emplace_back(KernelSeconds{.other = machine.kernel_s});
      for (const KernelWork& work : parts) {
        seconds.launching += static_cast<double>(work.launches - 1) * launch.kernel_s;
        const bool is_in_flops = work.family == families::matmul || work.family == families::attention;
        const double at_peak = is_in_flops ? work.size / (work.speed * machine.peak_flops) : 0;
        const double even = std::max(at_peak, stretch * work_seconds(work, machine));
        (work.family == families::matmul      ? seconds.matmuls
         : work.family == families::attention ? seconds.attention
                                              : seconds.other) +=
            even * with_further_rounds(machine.busiest_expert_rank(work.expert_ranks));
      }
    }
    for (const TransferWork& work : workload.transfers) transfers.push_back(transfer_time(work, machine));
  }

  const Workload& workload;
  LaunchTimes launch;
  std::vector<KernelSeconds> kernels;
  std::vector<LinkTime> transfers;
  std::vector<Encounter> encounters;
};

class SimulatedRank {
 public:
  SimulatedRank(SimulatedJob& job, const RankWorkload& work, std::vector<SimulatedSpan>* spans)
      : job_(job),
        work_(work),
        spans_(spans),
        group_free_(work.groups),
        flights_(work.activities.size()),
        ends_(work.activities.size()) {}

  /// Runs until it needs a rank that has not got there yet. Returns whether it got any further.
  bool advance() {
    const size_t before = progress_;
    for (; call_ < work_.calls.size(); ++call_, done_in_call_ = 0) {
      const auto [begin, end] = work_.calls[call_];
      for (; begin + done_in_call_ < end; ++done_in_call_, ++progress_) {
        if (!perform(begin + done_in_call_)) return progress_ > before;
      }
    }
    return progress_ > before;
  }

  bool has_ended() const { return call_ == work_.calls.size(); }
  double clock() const { return clock_; }
  const TimeUse& use() const { return use_; }

 private:
  /// A transfer that has started.
  struct Flight {
    double done_s = 0;
    const Encounter* sync = nullptr;
  };

  bool perform(int32_t index) {
    using enum Activity::Kind;
    const Activity& activity = work_.activities[index];
    if (activity.counted_by >= 0) host_ = std::max(host_, ends_[activity.counted_by]);
    SimulatedSpan span;
    switch (activity.kind) {
      case kernel:
        span.begin_s = launch(job_.launch.kernel_s);
        compute(job_.kernels[activity.index], activity.is_of_update);
        launch(job_.kernels[activity.index].launching);
        break;
      case collective: {
        const auto members = static_cast<double>(job_.workload.transfers[activity.index].group.members);
        // Those of the update are launched in buckets.
        span.begin_s = launch(job_.launch.transfer_s + (activity.is_of_update ? 0 : members * job_.launch.member_s));
        flights_[index] = {start_transfer(activity.index, activity.group)};
        if (activity.is_awaited) span.done_s = flights_[index].done_s;
        if (!activity.is_awaited) finish(flights_[index]);
        break;
      }
      case sync:
        if (!waiting_since_) join_sync(index);
        if (!activity.is_awaited && !finish(flights_[index])) return false;
        span.begin_s = *std::exchange(waiting_since_, std::nullopt);
        break;
      case host_copy: {
        span.begin_s = launch(job_.launch.kernel_s);
        double& free_s = host_link_free_[activity.group];
        flights_[index] = {span.done_s = free_s = std::max(free_s, clock_) + job_.kernels[activity.index].total()};
        break;
      }
      case await:
        span.begin_s = clock_;
        if (!finish(flights_[activity.index])) return false;
        break;
      case send: {
        span.begin_s = launch(job_.launch.transfer_s);
        const Contact& contact = work_.contacts[contact_++];
        job_.encounters[contact.id] = {0, span.begin_s, start_transfer(contact.transfer, contact.group)};
        break;
      }
      case receive: {
        const Encounter& message = job_.encounters[work_.contacts[contact_].id];
        if (message.missing != 0) return false;
        ++contact_;
        span.begin_s = launch(job_.launch.transfer_s);
        finish({.sync = &message});
        // The host launches what follows only once the message is there.
        host_ = std::max(host_, message.done_s);
        break;
      }
    }
    span.end_s = ends_[index] = clock_;
    if (spans_ != nullptr) spans_->push_back(span);
    return true;
  }

  void wait_until(double time, double& account) {
    if (time <= clock_) return;
    account += time - clock_;
    clock_ = time;
  }

  double launch(double seconds) {
    wait_until(host_ += seconds, use_.launching);
    return clock_;
  }

  void compute(const KernelSeconds& seconds, bool is_optimizer) {
    clock_ += seconds.total();
    if (is_optimizer) {
      use_.optimizer += seconds.total();
      return;
    }
    use_.matmuls += seconds.matmuls;
    use_.attention += seconds.attention;
    use_.other_kernels += seconds.other;
  }

  /// Returns when it arrives. It queues behind its own group's transfers, and shares the link evenly with others'.
  double start_transfer(int32_t transfer, int32_t group) {
    const LinkTime& time = job_.transfers[transfer];
    double& link_free = link_free_[time.tier];
    const double begin = std::max(clock_, group_free_[group]);
    group_free_[group] = begin + time.busy_s + std::clamp(link_free - begin, 0.0, time.busy_s);
    link_free = std::max(link_free, begin) + time.busy_s;
    wait_until(clock_ + time.stolen_s, use_.transfers);
    return group_free_[group] + time.latency_s;
  }

  void join_sync(int32_t index) {
    const double begin = launch(job_.launch.transfer_s);
    const Contact& contact = work_.contacts[contact_++];
    Encounter& sync = job_.encounters[contact.id];
    if (sync.missing < 0) sync.missing = job_.workload.transfers[contact.transfer].group.members;
    --sync.missing;
    sync.met_s = std::max(sync.met_s, begin);
    sync.done_s = std::max(sync.done_s, start_transfer(contact.transfer, contact.group));
    flights_[index] = {.sync = &sync};
    waiting_since_ = begin;
  }

  bool finish(const Flight& flight) {
    if (flight.sync != nullptr) {
      if (flight.sync->missing != 0) return false;
      wait_until(flight.sync->met_s, use_.pipeline);
    }
    wait_until(flight.sync != nullptr ? flight.sync->done_s : flight.done_s, use_.transfers);
    return true;
  }

  SimulatedJob& job_;
  const RankWorkload& work_;
  std::vector<SimulatedSpan>* spans_;

  size_t call_ = 0, contact_ = 0, progress_ = 0;
  int32_t done_in_call_ = 0;
  /// Set while it is in a sync that others have yet to join.
  std::optional<double> waiting_since_;

  double host_ = 0, clock_ = 0;
  /// From the host's memory, and to it.
  std::array<double, 2> host_link_free_{};
  /// By LinkTime::tier.
  std::array<double, 3> link_free_{};
  std::vector<double> group_free_;
  /// By the activity that started it.
  std::vector<Flight> flights_;
  /// When each activity last ended.
  std::vector<double> ends_;
  TimeUse use_;
};

}  // namespace

SimulatedStep simulate_step(const Workload& workload, const Machine& machine, bool keeps_spans) {
  SimulatedJob job(workload, machine);
  SimulatedStep step;
  if (keeps_spans) step.spans.resize(workload.ranks.size());
  std::vector<SimulatedRank> ranks;
  for (const RankWorkload& work : workload.ranks) {
    ranks.emplace_back(job, work, keeps_spans ? &step.spans[ranks.size()] : nullptr);
  }
  while (!std::ranges::all_of(ranks, &SimulatedRank::has_ended)) {
    bool any_moved = false;
    for (SimulatedRank& rank : ranks) any_moved |= rank.advance();
    if (!any_moved && !std::ranges::all_of(ranks, &SimulatedRank::has_ended)) {
      fail("the simulated ranks wait for each other");
    }
  }

  for (const SimulatedRank& rank : ranks) step.step_s = std::max(step.step_s, rank.clock());
  const double share = 1 / static_cast<double>(ranks.size());
  for (const SimulatedRank& rank : ranks) {
    for (double TimeUse::*part : {&TimeUse::matmuls, &TimeUse::attention, &TimeUse::other_kernels, &TimeUse::optimizer,
                                  &TimeUse::transfers, &TimeUse::pipeline, &TimeUse::launching}) {
      step.use.*part += share * rank.use().*part;
    }
    step.use.pipeline += share * (step.step_s - rank.clock());
  }
  step.step_s += machine.step_s;
  step.use.launching += machine.step_s;
  return step;
}

double simulate_prelude(std::span<const Program> programs, const Machine& machine) {
  double seconds = 0;
  for (const auto& [sequence, runs] : programs.front().prelude)
    seconds += static_cast<double>(runs) *
               simulate_step(step_workload(programs, machine.ranks_per_host, sequence), machine).step_s;
  return seconds;
}

}  // namespace weft
