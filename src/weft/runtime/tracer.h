#pragma once

#include <vector>

#include "weft/base/file.h"
#include "weft/runtime/executor.h"
#include "weft/runtime/trace.h"

namespace weft {

/// All the memory that tracing adds to a rank.
size_t tracer_bytes(const Program& program);

/// Times a few of the steps from `first_step` to `last_step`, and then writes one trace of the whole job. All ranks
/// make the same calls.
class Tracer {
 public:
  Tracer(Executor& executor, Communicator& communicator, fs::path path, int64_t first_step, int64_t last_step);

  void begin_step(int64_t step);
  /// May take a while, so it comes after the step has been timed.
  void end_step(int64_t step);

 private:
  void align_clock();
  void write();

  Executor& executor_;
  Communicator& communicator_;
  fs::path path_;
  int64_t first_traced_;
  std::vector<StepTimes> steps_;
  std::vector<InstructionTime> times_;
};

}  // namespace weft
