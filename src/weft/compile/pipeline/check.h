#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "weft/compile/pipeline/schedule.h"
#include "weft/compile/pipeline/wait_order.h"

namespace weft {

struct OrderedCall {
  /// The call is `schedule.ranks[at.rank][at.index]`.
  RankEvent at;
  /// The neighbouring stage's call whose activations or gradient it takes. It may be on the same rank.
  std::optional<RankEvent> source;
};

/// Refuses counts below 1, and counts whose lists would not fit in memory.
void check_schedule_size(int64_t stages, int64_t micro_batches, std::string_view place);

/// Refuses, naming `place`, a schedule that lacks or repeats a call, breaks a rule of `Schedule`, or has a cycle of
/// waits. Returns all calls in an order in which one process could run them.
std::vector<OrderedCall> check_schedule(const Schedule& schedule, std::string_view place);

}  // namespace weft
