#pragma once

#include <functional>

#include "weft/train/observer.h"
#include "weft/train/slow_rank.h"

namespace weft {

/// Every few seconds, between two steps, the ranks compare their pace and bring run.json up to date.
class Checkups {
 public:
  Checkups(const RunView& run, std::function<void()> write_record);

  // These enclose a step and its callbacks.
  void begin_step();
  void end_step();

  /// The ranks add these up when they meet between two steps.
  float vote() const;
  /// Takes that sum.
  void follow(float votes);

 private:
  void look_for_slow_rank();
  /// A clock that stands still while the executor waits for other ranks.
  double work_clock_s() const;

  const RunView& run_;
  std::function<void()> write_record_;
  SlowRankFinder finder_;
  /// Since the last checkup.
  int64_t steps_ = 0;
  double work_s_ = 0;
  // By rank 0's clock.
  double next_checkup_s_ = 0;
  double next_record_s_ = 0;
};

}  // namespace weft
