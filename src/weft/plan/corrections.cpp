#include "weft/plan/corrections.h"

#include <limits>
#include <tuple>

#include "weft/plan/choices.h"

namespace weft {

void Corrections::learn(const Estimate& estimate, const Prediction& truth) {
  errors_.push_back({truth.candidate, truth.step.step_s / estimate.step_s,
                     static_cast<double>(truth.memory.total()) - estimate.bytes});
}

Estimate Corrections::expected(const Candidate& candidate, Estimate estimate) const {
  const LayoutOptions& own = candidate.layout;
  int nearest_in_time = std::numeric_limits<int>::max(), nearest_in_bytes = nearest_in_time;
  double time_factor = 1, missed_bytes = 0;
  for (const Error& error : errors_) {
    const LayoutOptions& other = error.candidate.layout;
    if ((own.pp > 1) != (other.pp > 1)) continue;
    const int steps = steps_between(candidate, error.candidate) +
                      (candidate.recompute != error.candidate.recompute ? 1 : 0) +
                      (own.pipeline != other.pipeline ? 2 : 0) + (own.vpp != other.vpp ? 1 : 0);
    if (steps < nearest_in_bytes) std::tie(nearest_in_bytes, missed_bytes) = std::pair(steps, error.missed_bytes);
    // How well transfers hide depends on the schedule, and on whether ZeRO has some in every pass.
    const bool hides_alike = own.pipeline == other.pipeline && (own.zero >= 2) == (other.zero >= 2);
    if (hides_alike && steps < nearest_in_time)
      std::tie(nearest_in_time, time_factor) = std::pair(steps, error.time_factor);
  }
  return {estimate.step_s * time_factor, estimate.bytes + missed_bytes};
}

}  // namespace weft
