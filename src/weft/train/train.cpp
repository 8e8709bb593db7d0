#include "weft/train/train.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/export.h"
#include "weft/train/export_run.h"
#include "weft/train/loop.h"
#include "weft/train/resume.h"
#include "weft/train/run_folder.h"

namespace weft {

Json train(const TrainConfig& config) {
  TrainingPlan plan = plan_training(config, Purpose::run_here);
  const fs::path out = config.out;
  const RunLock lock(out, config.resume);
  if (!config.no_save) check_export_folder(out / "model");
  const TrainingData data = open_training_data(plan, out);
  const Json identity = run_identity(plan, data.fingerprint);
  const std::optional<Checkpoint> start = find_resume_point(plan, identity);
  remove_stale_drafts(out);

  const int64_t last_step = std::min(config.steps, config.stop_after.value_or(config.steps));
  const int64_t done = start ? start->step() : 0;
  if (done < last_step) run_job({plan, data, identity, start ? &*start : nullptr, last_step});

  Json result = MetricsLog::summary(out);
  result["out"] = out.string();
  if (!config.no_save && std::max(done, last_step) == config.steps) {
    export_checkpoint(open_checkpoint(out), config.export_dtype, out / "model", plan.source.tokenizer);
    result["model"] = (out / "model").string();
  }
  return result;
}

}  // namespace weft
