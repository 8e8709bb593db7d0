#include "weft/train/loop.h"

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/runtime/tracer.h"
#include "weft/train/evaluation.h"
#include "weft/train/memory.h"
#include "weft/train/progress.h"
#include "weft/train/trainer.h"
#include "weft/transfer/link_json.h"

namespace weft {
namespace {

/// As in the plan, but with the program's true size in place of an estimate.
uint64_t planned_bytes(const TrainingPlan& plan, const Rank& rank) {
  const TrainConfig& config = plan.config;
  // The arena is not resident until it is written.
  const uint64_t program = resident_bytes();
  const uint64_t total = program + rank.executor.memory_bytes() + rank.executor.transfer_bytes();
  if (!config.memory.empty() && total > memory_bytes(config)) {
    refuse("--memory {}: this process needs {}, more than was planned, since {} of it is not tensors; give more",
           config.memory, format_bytes(total), format_bytes(program));
  }
  return total;
}

class Loop {
 public:
  Loop(const Job& job, Trainer& trainer)
      : job_(job),
        config_(job.plan.config),
        communicator_(trainer.communicator()),
        trainer_(trainer),
        peak_flops_(trainer_.rank().device->peak_flops() * communicator_.size()),
        saved_step_(job.start != nullptr ? job.start->step() : 0),
        progress_(job.last_step) {
    Rank& rank = trainer_.rank();
    if (config_.trace) {
      tracer_.emplace(rank.executor, communicator_, fs::path(config_.out) / "trace.json", saved_step_ + 1,
                      job.last_step);
    }
    usage_ = {.planned_bytes = static_cast<int64_t>(planned_bytes(job.plan, rank)),
              .arena_bytes = static_cast<int64_t>(rank.program.arena_bytes),
              .live_bytes = static_cast<int64_t>(rank.program.live_bytes),
              .sent_bytes_per_step = 0};
  }

  void run() {
    if (reports()) announce();
    if (job_.start != nullptr) {
      trainer_.restore(*job_.start);
    } else {
      trainer_.start();
    }
    write_usage();
    if (reports()) log_.emplace(config_.out, saved_step_);
    for (int64_t step = saved_step_ + 1; step <= job_.last_step; ++step) {
      train(step);
      // A checkpoint is known to be good once a step has run on its weights. Only then may older ones go.
      if (saved_step_ == step - 1) remove_old_checkpoints();
      if (config_.validates() && (step % config_.eval_every == 0 || step == config_.steps)) validate(step);
      const bool due = step == job_.last_step || (config_.save_every > 0 && step % config_.save_every == 0);
      if (due && !config_.no_save) save(step);
    }
    remove_old_checkpoints();
    write_usage();
  }

 private:
  bool reports() const { return communicator_.rank() == 0; }

  void announce() {
    int64_t parameters = 0;
    for (const Parameter& parameter : job_.plan.source.model.parameters())
      parameters += element_count(parameter.shape());
    progress_.note(fmt::format("{}: {:.1f}M parameters, {}", config_.model, static_cast<double>(parameters) / 1e6,
                               job_.data.summary));
    progress_.note(fmt::format("ranks {}, threads {}, micro-batch {}, {} a rank", *config_.ranks, *config_.threads,
                               *config_.micro_batch, format_bytes(usage_.planned_bytes)));
    if (const size_t layers = job_.plan.training.replays.size(); layers > 0) {
      progress_.note(fmt::format("recomputing in {} layers to save memory; `weft explain` lists what", layers));
    }
    if (job_.start != nullptr) progress_.note(fmt::format("resuming from {}", job_.start->folder().string()));
  }

  void train(int64_t step) {
    const auto begin = std::chrono::steady_clock::now();
    const uint64_t sent_before = communicator_.sent_bytes();
    const double held_up_before = trainer_.rank().executor.held_up_s();
    if (tracer_) tracer_->begin_step(step);
    const StepOutcome outcome = trainer_.step(step);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
    usage_.sent_bytes_per_step = static_cast<int64_t>(communicator_.sent_bytes() - sent_before);
    const double compute_s = seconds - (trainer_.rank().executor.held_up_s() - held_up_before);
    usage_.compute_s_per_step += (compute_s - usage_.compute_s_per_step) / static_cast<double>(++steps_run_);
    if (tracer_) tracer_->end_step(step);
    stop_unless_finite(outcome.loss, "loss", step, saved_step_ == step - 1);
    stop_unless_finite(outcome.grad_norm, "gradient norm", step, saved_step_ == step - 1);
    if (!reports()) return;
    const int64_t tokens = config_.batch * *config_.seq;
    const StepMetrics metrics{.step = step,
                              .loss = outcome.loss,
                              .grad_norm = outcome.grad_norm,
                              .lr = outcome.lr,
                              .tokens = step * tokens,
                              .targets = outcome.targets,
                              .step_s = seconds,
                              .tokens_per_s = static_cast<double>(tokens) / seconds,
                              .mfu = job_.plan.training.step_flops / seconds / peak_flops_,
                              .experts = trainer_.expert_metrics()};
    log_->add(metrics);
    progress_.show(metrics);
  }

  void stop_unless_finite(double value, std::string_view what, int64_t step, bool on_saved_weights) const {
    if (std::isfinite(value)) return;
    std::string kept =
        saved_step_ > 0 ? fmt::format("the checkpoint of step {} is kept", saved_step_) : "nothing was saved yet";
    if (saved_step_ > 0 && on_saved_weights)
      kept += ", but its weights gave this, so remove it to resume from an earlier one";
    fail("step {}: the {} is {}; {}; try a lower --lr or a longer --warmup", step, what,
         std::isnan(value) ? "NaN" : "infinite", kept);
  }

  void validate(int64_t step) {
    const double loss =
        evaluate_samples(trainer_.rank().executor, communicator_, job_.data.validation, job_.plan.layout.options())
            .loss;
    stop_unless_finite(loss, "validation loss", step, false);
    if (!reports()) return;
    log_->add_validation(step, loss);
    progress_.note(fmt::format("step {}  validation loss {:.4f}", step, loss));
  }

  void save(int64_t step) {
    trainer_.save(config_.out, step, trainer_.state_buffers(), job_.identity, job_.plan.source.files());
    saved_step_ = step;
  }

  void remove_old_checkpoints() const {
    if (!reports() || config_.no_save) return;
    keep_last_checkpoints(config_.out, saved_step_, static_cast<int>(config_.keep_checkpoints));
  }

  void write_usage() {
    usage_.peak_rss_bytes = static_cast<int64_t>(peak_resident_bytes());
    const std::vector<RankUsage> ranks = gather_values(usage_, communicator_);
    const Json links = gather_links(communicator_);
    // A first estimate from the matrix products alone, at the share of the peak that whole steps tend to reach.
    constexpr double usual_mfu = 0.7;
    if (reports()) write_run_json(job_.plan, job_.plan.training.step_flops / (usual_mfu * peak_flops_), ranks, links);
  }

  const Job& job_;
  const TrainConfig& config_;
  Communicator& communicator_;
  Trainer& trainer_;
  double peak_flops_;
  int64_t saved_step_;
  RankUsage usage_;
  Progress progress_;
  std::optional<MetricsLog> log_;
  std::optional<Tracer> tracer_;
  int64_t steps_run_ = 0;
};

}  // namespace

void run_job(const Job& job, Communicator& peers) {
  release_free_memory();
  if (peers.size() > 1) {
    Trainer trainer(job.plan, job.data.training, peers, false);
    return Loop(job, trainer).run();
  }
  run_trainers(job.plan, job.data.training, false, [&](Trainer& trainer) { Loop(job, trainer).run(); });
}

}  // namespace weft
