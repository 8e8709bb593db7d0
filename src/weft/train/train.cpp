#include "weft/train/train.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/runtime/shared_array.h"
#include "weft/train/divergence.h"
#include "weft/train/job/joined_job.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/prediction.h"
#include "weft/train/log/metrics_log.h"
#include "weft/train/log/trackers.h"
#include "weft/train/loop.h"
#include "weft/train/state/branch.h"
#include "weft/train/state/export_run.h"
#include "weft/train/state/resume.h"
#include "weft/train/state/run_folder.h"

namespace weft {
namespace {

void check_restarts(const TrainConfig& config) {
  if (config.max_restarts == 0 || (!config.joins_a_job() && config.transfer.transport != "mpi")) return;
  refuse(
      "--max-restarts: brings back only ranks that Weft starts itself, without MPI; have the launcher or the batch "
      "system start the job again, with --resume");
}

/// The data decides whether there is validation, so this is asked again once it is open.
void check_validation_is_there(const TrainConfig& config) {
  if (config.exported == "best" && config.no_save)
    refuse("--export best: needs the checkpoints that --no-save forbids; drop one");
  if (config.validates() || (config.patience == 0 && config.exported != "best")) return;
  refuse(
      "{}: needs validation, and this run has none; give --val-data or --val-fraction with --eval-every above 0, or "
      "give {}",
      config.patience > 0 ? "--patience" : "--export best", config.patience > 0 ? "--patience 0" : "--export last");
}

/// The attempts at one run: the first, and one more after each lost rank.
class Attempts {
 public:
  Attempts(const TrainingPlan& plan, const TrainingData& data, const Json& identity, const MakeObserver& observer,
           Communicator& peers, std::chrono::steady_clock::time_point began)
      : plan_(plan),
        config_(plan.config),
        data_(data),
        identity_(identity),
        observer_(observer),
        peers_(peers),
        began_(began) {}

  int64_t last_step() const { return std::min(config_.steps, config_.stop_after.value_or(config_.steps)); }

  /// After `run`: whether the last step is done, or --patience is used up.
  bool is_complete() const {
    return is_complete_[0] || done() == config_.steps || (start_ && start_->state.is_out_of(config_.patience));
  }

  /// On rank 0, returns the steps that are done at the end.
  int64_t run() {
    find_start(config_.resume || !config_.resume_from.empty());
    if (!has_steps_left()) return done();
    on_all_ranks(peers_, [&] {
      if (config_.trace && peers_.rank() == 0) write_predicted_trace(plan_);
    });
    // Until here there was nothing to lose, so a signal just ended the process.
    const StopSignals signals;
    for (int64_t restarts = 0; has_steps_left(); find_start(true)) {
      try {
        run_job({plan_, data_, identity_, start_ ? &*start_ : nullptr, last_step(), signals, observer_, began_,
                 is_complete_[0]},
                peers_);
        return peers_.rank() == 0 ? reached() : 0;
      } catch (const InputError&) {
        throw;
      } catch (const PeerError& error) {
        if (restarts++ == config_.max_restarts || signals.received()) give_up(error);
        warn(fmt::format("{}\nrestart {} of {}", error.what(), restarts, config_.max_restarts));
      } catch (const Error& error) {
        give_up(error);
      }
    }
    return done();
  }

 private:
  int64_t done() const { return start_ ? start_->state.step : 0; }
  bool has_steps_left() const { return done() < last_step() && !(start_ && start_->state.is_out_of(config_.patience)); }

  /// Forked ranks tell this process nothing, so the log does.
  int64_t reached() const { return std::max(done(), MetricsLog::summary(config_.out).value("step", int64_t{0})); }

  void find_start(bool resumes) {
    if (resumes) {
      check_ranks_agree(peers_, {{"checkpoints", checkpoint_steps(config_.out)}}, "--resume: the list of ");
      on_all_ranks(peers_, [&] { start_ = find_resume_point(plan_, data_, identity_, peers_); });
    }
    if (peers_.rank() == 0) {
      remove_stale_drafts(config_.out);
      if (has_steps_left() && !config_.no_save) set_aside_exports(config_.out);
      if (start_) set_aside_later_checkpoints(config_.out, done());
      if (start_ && start_->is_origin) copy_origin_metrics(config_, done());
      // With no step left to run, nothing else would cut the log back to the checkpoint.
      if (!has_steps_left()) const MetricsLog cut_back(config_.out, done());
    }
    peers_.barrier();
  }

  /// Frees the space of a save that was under way, and says what is left.
  [[noreturn]] void give_up(const Error& error) const {
    std::string kept;
    try {
      const std::vector<int64_t> steps = checkpoint_steps(config_.out);
      kept =
          steps.empty() ? "\nnothing was saved yet" : fmt::format("\nthe checkpoint of step {} is kept", steps.back());
      if (peers_.rank() == 0) remove_stale_drafts(config_.out);
    } catch (const std::exception&) {
      // The first error matters more, and a resume tidies up.
    }
    const std::string message = error.what();
    throw Error(config_.no_save || message.find(divergence_cure) != std::string::npos ? message : message + kept);
  }

  const TrainingPlan& plan_;
  const TrainConfig& config_;
  const TrainingData& data_;
  const Json& identity_;
  const MakeObserver& observer_;
  Communicator& peers_;
  std::chrono::steady_clock::time_point began_;
  std::optional<ResumePoint> start_;
  SharedArray<std::atomic<bool>> is_complete_{1};
};

/// Exports the model if the run is complete.
Json conclude(const TrainingPlan& plan, int64_t done, bool is_complete, bool stopped) {
  const TrainConfig& config = plan.config;
  const fs::path out = config.out;
  Json result = MetricsLog::summary(out);
  result["out"] = out.string();
  // A branch that was stopped before its first step has no checkpoint either.
  std::optional<Checkpoint> checkpoint;
  if (!config.no_save && !checkpoint_steps(out).empty()) checkpoint.emplace(checkpoint_folder(out, done));
  const RunState state = checkpoint ? read_run_state(*checkpoint) : RunState();
  if (!is_complete && stopped) result["stopped"] = true;
  if (is_complete && done < config.steps) result["stopped_early"] = true;
  if (is_complete && result.contains("loss")) check_final_loss(plan, done, result["loss"], state.losses.sound_step);
  if (!checkpoint) return result;
  if (!is_complete && stopped) tell(fmt::format("saved {}; add --resume to go on", checkpoint->folder().string()));
  if (const auto best = state.best; best && fs::exists(checkpoint_folder(out, best->step))) {
    result["best_checkpoint"] = checkpoint_folder(out, best->step).string();
  }
  if (is_complete) {
    if (config.exported == "best") {
      if (!result.contains("best_checkpoint"))
        fail("--export best: {} has no validated checkpoint left; resume with --export last", config.out);
      checkpoint.emplace(result["best_checkpoint"].get<std::string>());
      tell(fmt::format("exporting step {}, which validated best", checkpoint->step()));
    }
    if (plan.source.model.lora) {
      export_adapter(*checkpoint, config.export_dtype, out / "adapter");
      result["adapter"] = (out / "adapter").string();
    }
    export_checkpoint(*checkpoint, config.export_dtype, out / "model", plan.source.tokenizer);
    result["model"] = (out / "model").string();
  }
  return result;
}

}  // namespace

Json train(TrainConfig config, const MakeObserver& observer) {
  const auto began = std::chrono::steady_clock::now();
  keep_little_free_memory();
  Communicator peers = join_job(config);
  const bool leads = peers.rank() == 0;
  std::optional<TrainingPlan> planned;
  std::optional<FileLock> lock;
  on_all_ranks(peers, [&] {
    check_restarts(config);
    check_validation_is_there(config);
    check_allowed_changes(config);
    planned = plan_training(config, Purpose::run_here);
  });
  std::optional<Trackers> trackers;
  on_all_ranks(peers, [&] {
    if (leads) lock.emplace(claim_run_folder(config));
    if (leads) trackers.emplace(config);
  });
  check_shared_folder(peers, config);

  TrainingPlan& plan = *planned;
  // Before the data is opened, since measuring this machine may fork.
  on_all_ranks(peers, [&] {
    if (leads) plan.prediction.machine = machine_of_run(plan.config);
  });
  TrainingData data;
  on_all_ranks(peers, [&] {
    data = open_training_data(plan, config.out);
    check_validation_is_there(plan.config);
    if (leads) plan.prediction.step_s = predict_step(plan.programs, plan.prediction.machine);
  });
  const Json identity = run_identity(plan, data.fingerprint);
  check_same_run(peers, plan, data, identity);

  Attempts attempts(plan, data, identity, observer, peers, began);
  const int64_t done = attempts.run();
  peers.close();
  if (!trackers) return {};
  Json result = conclude(plan, done, attempts.is_complete(), done < attempts.last_step());
  trackers->set_outcome(attempts.is_complete());
  return result;
}

}  // namespace weft
