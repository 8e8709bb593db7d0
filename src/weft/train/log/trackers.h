#pragma once

#include <list>
#include <string_view>

#include "weft/base/python_module.h"
#include "weft/config/train_config.h"

namespace weft {

/// The trackers of --report-to. Each is a Python process that follows metrics.jsonl, so no step ever waits for one.
class Trackers {
 public:
  /// Make it once the run's folder is claimed. Refuses if a client is not installed.
  explicit Trackers(const TrainConfig& config);
  Trackers(const Trackers&) = delete;
  Trackers& operator=(const Trackers&) = delete;
  /// Waits until they have sent the rest, or have given up.
  ~Trackers();

  /// Without this, the run is reported as failed.
  void set_outcome(bool is_complete) { outcome_ = is_complete ? "FINISHED" : "KILLED"; }

 private:
  std::list<PythonModule> followers_;
  std::string_view outcome_ = "FAILED";
};

}  // namespace weft
