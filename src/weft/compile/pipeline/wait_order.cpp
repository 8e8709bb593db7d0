#include "weft/compile/pipeline/wait_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "weft/base/error.h"

namespace weft {
namespace {

/// Lets each rank go as far as it can. A rank that stops sleeps on the event that it lacks.
class EventWalk {
 public:
  EventWalk(std::span<const int> counts, std::span<const EventWait> waits)
      : counts_(counts), waits_(waits), first_(counts.size() + 1), reached_(counts.size()) {
    std::inclusive_scan(counts.begin(), counts.end(), first_.begin() + 1, std::plus<>(), size_t{0});
    open_wait_.assign(first_.back(), none);
    sleeper_.assign(first_.back(), none);
    next_wait_.resize(waits.size());
    next_sleeper_.resize(counts.size());
    for (int wait = 0; wait < waits.size(); ++wait) {
      if (!exists(waits[wait].waiter) || !exists(waits[wait].awaited)) fail("wait {} names an unknown event", wait);
      next_wait_[wait] = std::exchange(open_wait_[number(waits[wait].waiter)], wait);
    }
  }

  WaitOrder run() {
    std::vector<RankEvent> order;
    order.reserve(first_.back());
    std::vector<int> awake(counts_.size());
    std::iota(awake.rbegin(), awake.rend(), 0);
    while (!awake.empty()) {
      const int rank = awake.back();
      awake.pop_back();
      while (!finished(rank) && !falls_asleep(rank)) {
        order.push_back({rank, reached_[rank]++});
        for (int other = sleeper_[number(order.back())]; other != none; other = next_sleeper_[other]) {
          awake.push_back(other);
        }
      }
    }
    for (int rank = 0; rank < counts_.size(); ++rank) {
      if (!finished(rank)) return {.cycle = cycle_behind(rank)};
    }
    return {.order = std::move(order)};
  }

 private:
  static constexpr int none = -1;

  bool exists(RankEvent event) const {
    return event.rank >= 0 && event.rank < counts_.size() && event.index >= 0 && event.index < counts_[event.rank];
  }
  size_t number(RankEvent event) const { return first_[event.rank] + event.index; }
  bool finished(int rank) const { return reached_[rank] == counts_[rank]; }

  bool falls_asleep(int rank) {
    for (int& wait = open_wait_[number({rank, reached_[rank]})]; wait != none; wait = next_wait_[wait]) {
      const RankEvent awaited = waits_[wait].awaited;
      if (awaited.index < reached_[awaited.rank]) continue;
      next_sleeper_[rank] = std::exchange(sleeper_[number(awaited)], rank);
      return true;
    }
    return false;
  }

  /// A stopped rank waits for a stopped rank, so following the waits must come to one of them twice.
  std::vector<EventWait> cycle_behind(int rank) const {
    std::vector<EventWait> path;
    std::vector<int> place(counts_.size(), none);
    for (; place[rank] == none; rank = path.back().awaited.rank) {
      place[rank] = static_cast<int>(path.size());
      path.push_back(waits_[open_wait_[number({rank, reached_[rank]})]]);
    }
    return {path.begin() + place[rank], path.end()};
  }

  std::span<const int> counts_;
  std::span<const EventWait> waits_;
  std::vector<size_t> first_;
  std::vector<int> reached_;
  // Two linked lists start at each event: its waits that may still be open, and the ranks that sleep on it.
  std::vector<int> open_wait_, next_wait_;
  std::vector<int> sleeper_, next_sleeper_;
};

}  // namespace

WaitOrder order_events(std::span<const int> event_counts, std::span<const EventWait> waits) {
  return EventWalk(event_counts, waits).run();
}

}  // namespace weft
