#pragma once

#include <optional>
#include <span>

#include "weft/runtime/tracer.h"
#include "weft/train/log/run_json.h"
#include "weft/train/observer.h"
#include "weft/train/state/saver.h"

namespace weft {

/// What a run plans to use and what it does use: the lines before the first step, run.json and the trace.
class RunRecord {
 public:
  /// Make it before the arena is first written. Refuses a process that would outgrow --memory.
  explicit RunRecord(const RunView& run);

  void announce() const;
  // These enclose a step, and nothing else.
  void begin_step(int64_t step);
  /// Returns the step's seconds.
  double end_step(int64_t step);
  /// All ranks call it. `tokens` are those trained on so far.
  void write(std::span<const SaveTimes> saves, int64_t tokens);

  /// Of all ranks together.
  double peak_flops() const { return peak_flops_; }

 private:
  const RunView& run_;
  double peak_flops_;
  RankUsage usage_;
  std::optional<Tracer> tracer_;
  // At the start of the step.
  double begin_s_ = 0;
  double held_up_before_ = 0;
  uint64_t sent_before_ = 0;
};

}  // namespace weft
