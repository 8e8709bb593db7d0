// What a schedule costs in time and memory.
#pragma once

#include <span>
#include <vector>

#include "weft/compile/pipeline/schedule.h"

namespace weft {

struct CallTime {
  double start = 0;
  double end = 0;
};

struct Timeline {
  /// In the order of `Schedule::ranks`.
  std::vector<std::vector<CallTime>> ranks;
  /// When the last call ends.
  double end = 0;
  /// The longest time that a rank takes from its first start to its last end.
  double span = 0;
  /// The idle share of that span.
  double bubble = 0;
};

/// Starts each call as soon as its rank is free and its input has arrived, which from another rank takes `latency`.
/// `times` has one entry for each stage.
Timeline simulate_schedule(const Schedule& schedule, std::span<const StageTimes> times, double latency);

/// Each stage's times, if stages are equal and `share` is for one rank's share of the model, 1/pp of it.
std::vector<StageTimes> equal_stage_times(const Schedule& schedule, const StageTimes& share);

/// A forward's activations are held until the input gradient, and `weight_share` of them until the weight gradient.
struct HeldActivations {
  int before_input_gradient = 0;
  int before_weight_gradient = 0;

  void apply(Work work) {
    if (work == Work::forward) ++before_input_gradient;
    if (work == Work::input_gradient || work == Work::backward) --before_input_gradient;
    if (work == Work::input_gradient) ++before_weight_gradient;
    if (work == Work::weight_gradient) --before_weight_gradient;
  }
  double size(double weight_share) const { return before_input_gradient + weight_share * before_weight_gradient; }
};

/// The most that any rank holds at once, in micro-batches of one rank's share of the model.
double peak_activations(const Schedule& schedule, double weight_share);

/// Allows for the rounding of a share such as 0.1.
inline bool within_limit(double activations, double limit) { return activations <= limit + 1e-9; }

}  // namespace weft
