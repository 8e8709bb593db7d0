#include "weft/train/train.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/checkpoint/export.h"
#include "weft/train/export_run.h"
#include "weft/train/joined_job.h"
#include "weft/train/loop.h"
#include "weft/train/resume.h"
#include "weft/train/run_folder.h"

namespace weft {

Json train(TrainConfig config) {
  Communicator peers = join_job(config);
  const bool leads = peers.rank() == 0;
  const fs::path out = config.out;
  std::optional<TrainingPlan> planned;
  std::optional<RunLock> lock;
  on_all_ranks(peers, [&] { planned = plan_training(config, Purpose::run_here); });
  on_all_ranks(peers, [&] {
    if (!leads) return;
    lock.emplace(out, config.resume);
    if (!config.no_save) check_export_folder(out / "model");
  });
  check_shared_folder(peers, config);

  TrainingPlan& plan = *planned;
  TrainingData data;
  on_all_ranks(peers, [&] { data = open_training_data(plan, out); });
  config.steps = plan.config.steps;  // With --epochs, the data decides.
  const Json identity = run_identity(plan, data.fingerprint);
  check_same_run(peers, plan, data, identity);
  std::optional<Checkpoint> start;
  on_all_ranks(peers, [&] { start = find_resume_point(plan, identity); });
  if (leads) remove_stale_drafts(out);
  const int64_t done = start ? start->step() : 0;
  check_ranks_agree(peers, {{"step", done}}, "--resume: the last checkpoint's ");

  const int64_t last_step = std::min(config.steps, config.stop_after.value_or(config.steps));
  if (done < last_step) run_job({plan, data, identity, start ? &*start : nullptr, last_step}, peers);
  peers.close();
  if (!leads) return {};

  Json result = MetricsLog::summary(out);
  result["out"] = out.string();
  if (!config.no_save && std::max(done, last_step) == config.steps) {
    export_checkpoint(open_checkpoint(out), config.export_dtype, out / "model", plan.source.tokenizer);
    result["model"] = (out / "model").string();
  }
  return result;
}

}  // namespace weft
