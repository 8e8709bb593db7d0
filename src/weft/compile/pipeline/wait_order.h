// Proves that ranks which wait for each other all finish, or finds the cycle that stops them.
#pragma once

#include <span>
#include <vector>

namespace weft {

/// Each rank goes through its events in order.
struct RankEvent {
  int rank;
  int index;

  bool operator==(const RankEvent&) const = default;
};

/// `waiter` cannot happen before `awaited` has. A meeting, such as a collective, is two events on each rank: the
/// arrival, and the departure, which waits for the others' arrivals.
struct EventWait {
  RankEvent waiter;
  RankEvent awaited;

  bool operator==(const EventWait&) const = default;
};

/// At most one of the two has elements.
struct WaitOrder {
  /// Every event, each after all that it follows or waits for.
  std::vector<RankEvent> order;
  /// Each `waiter` is where its rank stops. Each `awaited` is the next wait's `waiter` or comes after it on that rank,
  /// and the last leads back to the first.
  std::vector<EventWait> cycle;
};

/// `event_counts` has one number for each rank. Takes time linear in the events and waits.
WaitOrder order_events(std::span<const int> event_counts, std::span<const EventWait> waits);

}  // namespace weft
