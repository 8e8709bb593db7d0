#pragma once

#include <atomic>
#include <chrono>

#include "weft/runtime/stop_signals.h"
#include "weft/train/observer.h"
#include "weft/train/state/resume.h"

namespace weft {

/// What the ranks are started with.
struct Job {
  const TrainingPlan& plan;
  const TrainingData& data;
  const Json& identity;
  /// Null for a new run.
  const ResumePoint* start;
  int64_t last_step;
  const StopSignals& signals;
  const MakeObserver& observer;
  /// When the program started on this run.
  std::chrono::steady_clock::time_point began;
  /// They set it if the run needs no more steps. It lies in memory that a fork shares.
  std::atomic<bool>& is_complete;
};

/// Runs the training loop: steps, validation and checkpoints. Rank 0 also reports. A process that has no `peers` starts
/// the plan's ranks itself. A rank that dies, freezes or gets stuck gives a PeerError.
void run_job(const Job& job, Communicator& peers);

}  // namespace weft
