#include "weft/train/divergence.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/train/log/metrics_log.h"

namespace weft {

void fail_diverged(const fs::path& run, int64_t step, std::string_view fault, int64_t sound_step) {
  const std::vector<int64_t> saved = checkpoint_steps(run);
  std::string kept =
      saved.empty() ? "nothing was saved yet"
                    : fmt::format("no checkpoint is known to be from before it diverged; the last is that of step {}",
                                  saved.back());
  if (std::ranges::count(saved, sound_step) > 0) {
    kept = fmt::format("the checkpoint of step {} is kept, from before it diverged: {}{}", sound_step,
                       checkpoint_folder(run, sound_step).string(),
                       sound_step < saved.back() ? "; remove the later ones to resume from it" : "");
  }
  fail("step {}: {}; {}\n{}", step, fault, divergence_cure, kept);
}

void check_final_loss(const TrainingPlan& plan, int64_t step, double loss, int64_t sound_step) {
  // Those losses are no cross-entropy, and one step's may well be large.
  if (plan.config.has_pair_rows()) return;
  const double first = MetricsLog::first_loss(plan.config.out).value_or(loss);
  const double uniform = std::log(static_cast<double>(plan.source.model.vocab));
  if (loss <= 1.5 * std::max(first, uniform)) return;
  fail_diverged(
      plan.config.out, step,
      fmt::format("the loss is {:.4g}, where it began at {:.4g} and a guess gives {:.4g}, so no model is exported",
                  loss, first, uniform),
      sound_step);
}

}  // namespace weft
