#include "weft/train/loop.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/config/rates.h"
#include "weft/runtime/launcher.h"
#include "weft/runtime/watchdog.h"
#include "weft/train/checkups.h"
#include "weft/train/divergence.h"
#include "weft/train/grpo/rollout_log.h"
#include "weft/train/job/memory.h"
#include "weft/train/log/run_record.h"
#include "weft/train/log/step_sums.h"
#include "weft/train/log/val_prompts.h"
#include "weft/train/reference.h"
#include "weft/train/trainer.h"
#include "weft/train/validation.h"
#include "weft/transfer/engine.h"

namespace weft {
namespace {

std::vector<std::unique_ptr<RunObserver>> make_observers(const Job& job, const RunView& run, Trainer& trainer) {
  std::vector<std::unique_ptr<RunObserver>> observers;
  if (trainer.rollouts() != nullptr && run.communicator.rank() == 0)
    observers.push_back(log_rollouts(run, *trainer.rollouts()));
  if (!job.data.val_prompts.empty()) observers.push_back(answer_val_prompts(run, *trainer.generator()));
  if (job.observer) observers.push_back(job.observer(run));
  std::erase(observers, nullptr);
  return observers;
}

std::string describe_fault(std::string_view what, double value) {
  return fmt::format("the {} is {}", what, std::isnan(value) ? "NaN" : "infinite");
}

std::string list_samples(std::span<const std::string> samples) {
  constexpr size_t most_shown = 16;
  return fmt::format("{}{}", fmt::join(samples.first(std::min(samples.size(), most_shown)), ", "),
                     samples.size() > most_shown ? " and more" : "");
}

/// A GPU's step is far shorter than a write, and its host's memory is idle. On a CPU that memory is the model's.
uint64_t snapshot_room(const TrainConfig& config) {
  if (!config.on_gpu() || config.no_save) return 0;
  return available_memory() / 2 / config.joined_neighbours.value_or(*config.ranks);
}

class Loop {
 public:
  Loop(const Job& job, Communicator& communicator, RankStatus& status)
      : job_(job),
        config_(job.plan.config),
        communicator_(communicator),
        everyone_(communicator),
        status_(status),
        state_(job.start != nullptr ? job.start->state : RunState{.sources = job.data.sources}),
        trainer_(job.plan, job.data.training_from(state_.sources), communicator, false),
        progress_(job.last_step),
        view_{job.plan, job.data, trainer_.rank(), communicator, progress_, state_.step, job.last_step},
        saver_(trainer_.rank(), communicator,
               {config_.out, trainer_.state_buffers(), [&out = config_.out] { MetricsLog::sync(out); },
                snapshot_room(config_)},
               status),
        checkups_(view_, [this] { write_record(); }),
        record_(view_),
        sums_(job.plan) {
    trainer_.rank().executor.report_to(status);
  }

  void run() {
    begin();
    try {
      take_steps();
    } catch (const RewardError& error) {
      stop_for_reward(error);
    }
    tell_observers([](RunObserver& observer) { observer.finish(); });
    write_record();
  }

 private:
  using Mode = RankStatus::Mode;

  void take_steps() {
    for (bool stops = meet(); !stops;) {
      const bool skipped = train(state_.step + 1);
      const bool is_best = validate();
      stops = meet() || state_.step == job_.last_step || state_.is_out_of(config_.patience);
      // The weights that a step was skipped on may be to blame, so a save waits for the next good step.
      owes_save_ = owes_save_ || (config_.save_every > 0 && state_.step % config_.save_every == 0);
      const bool is_due = stops || (owes_save_ && !skipped);
      if (!config_.no_save && (is_due || is_best)) save(is_due);
    }
    // A run that only pauses keeps the older checkpoint, until a step has run on the newer.
    const bool is_complete = state_.step == config_.steps || state_.is_out_of(config_.patience);
    job_.is_complete = is_complete;
    if (is_complete && trainer_.counts().skipped_in_a_row == 0) trust_newest(last_loss_);
    saver_.finish();
  }

  [[noreturn]] void stop_for_reward(const RewardError& error) {
    saver_.finish();
    if (!config_.no_save && state_.step > std::max(view_.done, saver_.newest_step())) save(true);
    saver_.finish();
    communicator_.barrier();
    throw error;
  }

  bool reports() const { return communicator_.rank() == 0; }

  template <typename Call>
  void tell_observers(Call call) {
    status_.enter(Mode::unwatched, "reporting");
    for (const std::unique_ptr<RunObserver>& observer : observers_) call(*observer);
  }

  void log(const Json& record) {
    status_.enter(Mode::working, "writing metrics.jsonl");
    if (reports()) log_->add(record);
    tell_observers([&](RunObserver& observer) { observer.after_record(record); });
  }

  void begin() {
    if (reports()) record_.announce();
    if (reports() && snapshot_room(config_) > 0 && !saver_.takes_snapshots()) {
      progress_.note("the host has too little free memory for a copy of the state, so an update waits for a save");
    }
    status_.enter(Mode::working, "loading the weights");
    if (config_.objective == "grpo") trainer_.draw_from(job_.data.examples->store);
    if (config_.objective == "dpo") {
      int64_t end = state_.counts.samples;
      for (int64_t step = state_.step + 1; step <= config_.steps; ++step)
        end += samples_passed_at(config_, step) + batch_at(config_, step);
      fill_reference(trainer_, job_.plan, job_.data, state_.counts.samples, end, config_.out,
                     [this] { return job_.signals.received(); });
    }
    communicator_.set_phase(TransferPhase::weights);
    if (job_.start != nullptr) {
      if (reports()) progress_.note(fmt::format("resuming from {}", job_.start->checkpoint.folder().string()));
      trainer_.restore(job_.start->checkpoint, state_.counts);
      if (!config_.no_save) saver_.resume_after(state_.step);
      if (const int64_t every = config_.save_every; state_.best && (every == 0 || state_.best->step % every != 0)) {
        extra_saves_.insert(state_.best->step);
      }
    } else {
      trainer_.start();
    }
    write_record();
    if (reports()) log_.emplace(config_.out, state_.step);
    status_.enter(Mode::unwatched, "reporting");
    observers_ = make_observers(job_, view_, trainer_);
  }

  void write_record() {
    status_.enter(Mode::waiting, "gathering run.json");
    record_.write(saver_.times(), trainer_.counts().tokens);
  }

  /// Never before the first step, so that each start gets further.
  bool is_out_of_time() const {
    const std::chrono::duration<double, std::ratio<60>> passed = std::chrono::steady_clock::now() - job_.began;
    return config_.stop_after_minutes && state_.step > view_.done && passed.count() >= *config_.stop_after_minutes;
  }

  /// Between two steps, the ranks agree on whether a save is written, and on whether to stop, which is returned.
  bool meet() {
    bool wants_stop = job_.signals.received() || is_out_of_time();
    tell_observers([&](const RunObserver& observer) { wants_stop = wants_stop || observer.wants_stop(); });
    status_.enter(Mode::waiting, "waiting for the others between two steps");
    std::array votes = {wants_stop ? 1.0F : 0.0F, saver_.is_writing() ? 1.0F : 0.0F, checkups_.vote()};
    everyone_.all_reduce(votes.data(), votes.data(), votes.size()).wait();
    const auto [stopping, writing, checking] = votes;
    communicator_.set_phase(TransferPhase::weights);
    if (writing == 0) saver_.commit();
    if (stopping == 0) checkups_.follow(checking);
    return stopping > 0;
  }

  /// Says whether the step was skipped.
  bool train(int64_t step) {
    status_.begin_step(step);
    communicator_.set_phase(TransferPhase::step);
    checkups_.begin_step();
    tell_observers([&](RunObserver& observer) { observer.before_step(step); });
    status_.enter(Mode::working, "reading samples");
    record_.begin_step(step);
    const StepOutcome outcome = trainer_.step(step, [this] { saver_.release_buffers(); });
    state_.step = step;
    const double seconds = record_.end_step(step);

    const bool skipped = outcome.is_outlier || trainer_.counts().skipped_in_a_row > 0;
    StepMetrics metrics{.step = step,
                        .loss = outcome.loss,
                        .grad_norm = outcome.grad_norm,
                        .lr = outcome.lr,
                        .tokens = trainer_.counts().tokens,
                        .targets = outcome.targets,
                        .step_s = seconds,
                        .tokens_per_s = static_cast<double>(outcome.tokens) / seconds,
                        .mfu = outcome.flops / seconds / record_.peak_flops(),
                        .skipped_samples = skipped ? trainer_.last_samples() : std::vector<std::string>()};
    if (trainer_.rollouts() != nullptr) metrics.scalars = trainer_.rollouts()->metrics();
    sums_.add_to(metrics, trainer_.rank().executor);
    if (outcome.is_outlier && std::isfinite(outcome.loss)) {
      note_outlier(metrics);
    } else {
      judge(metrics);
    }
    log(metrics_record(metrics));
    tell_observers([&](RunObserver& observer) { observer.after_step(metrics); });
    if (reports()) progress_.show(metrics);
    checkups_.end_step();
    return skipped;
  }

  /// Only a step on a checkpoint's weights shows what they are worth. Until then, no older one may go.
  void trust_newest(double loss) {
    if (saver_.trusts_newest()) return;
    if (state_.losses.is_sound(loss)) state_.losses.sound_step = saver_.newest_step();
    saver_.trust_newest({.count = static_cast<int>(config_.keep_checkpoints),
                         .every = config_.keep_every,
                         .pinned = {state_.best ? state_.best->step : 0, state_.losses.sound_step},
                         .extra = extra_saves_});
  }

  void note_outlier(const StepMetrics& metrics) {
    status_.enter(Mode::unwatched, "reporting");
    if (!reports()) return;
    progress_.note(fmt::format("warning: step {} is skipped: the gradient norm {:.3g} is an outlier, on the samples {}",
                               metrics.step, metrics.grad_norm, list_samples(metrics.skipped_samples)));
  }

  void judge(const StepMetrics& metrics) {
    if (std::isfinite(metrics.loss) && std::isfinite(metrics.grad_norm)) {
      trust_newest(last_loss_ = metrics.loss);
      return state_.losses.add(metrics.loss);
    }
    const int64_t in_a_row = trainer_.counts().skipped_in_a_row;
    std::string fault = std::isfinite(metrics.loss) ? describe_fault("gradient norm", metrics.grad_norm)
                                                    : describe_fault("loss", metrics.loss);
    fault += fmt::format(" on the samples {}", list_samples(trainer_.last_samples()));
    // No later step could show that the weights are still good.
    const bool ends_skipping = metrics.step == config_.steps && in_a_row > 1;
    if (in_a_row > 0 && in_a_row <= config_.max_skips && !ends_skipping) {
      status_.enter(Mode::unwatched, "reporting");
      if (reports()) progress_.note(fmt::format("warning: step {} is skipped: {}", metrics.step, fault));
      return;
    }
    if (in_a_row > 1) fault += fmt::format(", after {} skipped in a row", in_a_row - 1);
    stop_diverged(fault);
  }

  [[noreturn]] void stop_diverged(const std::string& fault) {
    saver_.finish();
    fail_diverged(config_.out, state_.step, fault, state_.losses.sound_step);
  }

  /// Says whether the loss is the lowest so far.
  bool validate() {
    const int64_t step = state_.step;
    if (!config_.validates() || (step % config_.eval_every != 0 && step != config_.steps)) return false;
    status_.enter(Mode::working, "reading samples");
    const Validation validation = trainer_.rollouts() != nullptr
                                      ? trainer_.rollouts()->validate(job_.data.validation)
                                      : run_validation(job_.plan, job_.data, trainer_.rank().executor, communicator_);
    const double loss = validation.loss;
    if (!std::isfinite(loss)) stop_diverged(describe_fault("validation loss", loss));
    log(metrics_record(step, validation.scalars));
    tell_observers([&](RunObserver& observer) { observer.after_validation(step, loss); });
    if (reports()) progress_.note(fmt::format("step {}  validation {}", step, validation.text));
    if (!state_.best || loss < state_.best->val_loss) {
      state_.best = {step, loss};
      return true;
    }
    ++state_.best->misses;
    if (reports() && state_.is_out_of(config_.patience)) {
      progress_.note(
          fmt::format("stopping early: the validation loss has not fallen since step {}", state_.best->step));
    }
    return false;
  }

  void save(bool is_due) {
    if (is_due) owes_save_ = false;
    if (!is_due) extra_saves_.insert(state_.step);
    state_.counts = trainer_.counts();
    Saver::Content content{.step = state_.step};
    if (reports()) {
      content.state = dump_json(checkpoint_state(config_, job_.identity, state_));
      content.files = job_.plan.source.files();
    }
    saver_.start(std::move(content));
  }

  const Job& job_;
  const TrainConfig& config_;
  Communicator& communicator_;
  Group everyone_;
  RankStatus& status_;
  RunState state_;
  Trainer trainer_;
  Progress progress_;
  RunView view_;
  Saver saver_;
  Checkups checkups_;
  RunRecord record_;
  StepSums sums_;
  std::optional<MetricsLog> log_;
  std::vector<std::unique_ptr<RunObserver>> observers_;
  bool owes_save_ = false;
  /// Those that only a best validation called for.
  std::set<int64_t> extra_saves_;
  double last_loss_ = 0;
};

void run_rank(const Job& job, Communicator& communicator, Watchdog& watchdog) {
  RankStatus& status = watchdog.status(communicator.rank());
  status.enter(RankStatus::Mode::working, "starting");
  Loop(job, communicator, status).run();
  status.enter(RankStatus::Mode::unwatched, "finishing");
}

}  // namespace

void run_job(const Job& job, Communicator& peers) {
  release_free_memory();
  const TrainConfig& config = job.plan.config;
  const Watchdog::Seconds patience(config.stuck_timeout);
  // Only another process can bring a rank back.
  if (peers.size() == 1 && (*config.ranks > 1 || config.max_restarts > 0)) {
    const LocalJob local{static_cast<int>(*config.ranks), config.transfer.options()};
    Watchdog watchdog(0, local.ranks, patience);
    return fork_ranks(local, watchdog, [&](Communicator& communicator) { run_rank(job, communicator, watchdog); });
  }
  Watchdog watchdog(peers.rank(), 1, patience);
  try {
    const std::jthread watch = watch_from_thread(watchdog, [&] { return peers.engine().failure(); });
    run_rank(job, peers, watchdog);
  } catch (const PeerError& error) {
    throw PeerError(error.what() + watchdog.describe({peers.rank()}));
  }
}

}  // namespace weft
