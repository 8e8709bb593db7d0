#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "weft/transfer/communicator.h"

namespace weft {

/// The median over batches of calls, which take about `seconds` in all, of the slowest rank's time for one call. All
/// ranks call it, and make the same number of calls.
double time_on_all_ranks(Communicator& communicator, double seconds, const std::function<void()>& call);

struct TransferTime {
  std::string_view op;
  /// Of the whole tensor.
  int64_t bytes;
  double seconds;
};

/// Times each collective, in registered memory, and a send one way between the first rank and the last.
std::vector<TransferTime> measure_transfers(Communicator& communicator, std::span<const int64_t> sizes);

}  // namespace weft
