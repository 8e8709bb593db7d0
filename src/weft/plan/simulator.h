// Runs a step on clocks alone. Each rank has a host that launches work, a stream that computes, and its links.
#pragma once

#include <vector>

#include "weft/plan/workload.h"

namespace weft {

/// Where a rank's step goes, in seconds.
struct TimeUse {
  double matmuls = 0;
  double attention = 0;
  double other_kernels = 0;
  double optimizer = 0;
  /// As far as no kernel hides them.
  double transfers = 0;
  /// Waiting for other stages.
  double pipeline = 0;
  /// Waiting for the host.
  double launching = 0;
};

struct SimulatedSpan {
  /// While the instruction held the rank up.
  double begin_s = 0, end_s = 0;
  /// When a transfer that only starts has arrived, or 0.
  double done_s = 0;
};

struct SimulatedStep {
  double step_s = 0;
  /// The mean over the ranks, which adds up to `step_s`.
  TimeUse use;
  /// If asked for: on each rank, one for each instruction of each call.
  std::vector<std::vector<SimulatedSpan>> spans;
};

SimulatedStep simulate_step(const Workload& workload, const Machine& machine, bool keeps_spans = false);

/// The seconds of what runs before each step: GRPO's generation, if no completion ends early.
double simulate_prelude(std::span<const Program> programs, const Machine& machine);

}  // namespace weft
