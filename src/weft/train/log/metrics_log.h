#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/base/file.h"
#include "weft/train/log/tensorboard.h"

namespace weft {

struct NamedScalar {
  std::string name;
  double value = 0;
};
using NamedScalars = std::vector<NamedScalar>;

struct StepMetrics {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  /// All that the run has trained on so far.
  int64_t tokens = 0;
  /// Those of this step that counted.
  int64_t targets = 0;
  double step_s = 0;
  double tokens_per_s = 0;
  double mfu = 0;
  /// Any others, such as those of the objective.
  NamedScalars scalars;
  /// For each layer with experts, the tokens that each one got.
  std::vector<std::vector<int64_t>> expert_load;
  /// The step's samples, if it was skipped. Then the loss and the norm may be NaN.
  std::vector<std::string> skipped_samples;
};

fs::path metrics_path(const fs::path& out);
/// A step's line of metrics.jsonl.
Json metrics_record(const StepMetrics& metrics);
/// A further line for a step, such as that of its validation.
Json metrics_record(int64_t step, const NamedScalars& scalars);

/// metrics.jsonl, and the same for TensorBoard. Each record reaches the files as it is added.
class MetricsLog {
 public:
  /// Drops what an earlier attempt logged after `last_step`, since those steps will run again.
  MetricsLog(const fs::path& out, int64_t last_step);

  void add(const Json& record);

  /// Returns once the lines so far are on the disk.
  static void sync(const fs::path& out);
  /// The fields of the log's last step, other than what a skipped step lacks or adds.
  static Json summary(const fs::path& out);
  static std::optional<double> first_loss(const fs::path& out);

 private:
  File file_;
  EventLog events_;
};

}  // namespace weft
