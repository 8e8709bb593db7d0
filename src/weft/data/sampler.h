#pragma once

#include <cstdint>

namespace weft {

/// The order in which a run takes its samples. It has no state, so any rank can ask for any position, and a resumed
/// run needs only its step.
struct SampleOrder {
  /// Samples in one epoch; at least 1.
  int64_t count = 1;
  uint64_t seed = 0;
  bool shuffle = true;

  /// The sample at `position` of the run. Each epoch takes every sample once: in a new order if shuffled, else in
  /// the order of the data.
  int64_t at(int64_t position) const;
};

}  // namespace weft
