#include "weft/train/log/run_record.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/passes/token_exchange.h"
#include "weft/sharding/reshard.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/prediction.h"
#include "weft/train/log/run_json.h"
#include "weft/transfer/link_json.h"

namespace weft {
namespace {

/// As in the plan, but with the program's true size in place of an estimate.
uint64_t planned_bytes(const TrainingPlan& plan, const Rank& rank) {
  const TrainConfig& config = plan.config;
  // The arena is not resident until it is written.
  const uint64_t program =
      config.on_gpu() ? gpu_library_bytes(rank.program) : resident_bytes() + (config.no_save ? 0 : Saver::memory_bytes);
  const uint64_t total = program + rank.executor.memory_bytes() + rank.executor.transfer_bytes();
  if (!config.memory.empty() && total > memory_bytes(config)) {
    refuse("--memory {}: this process needs {}, more than was planned, since {} of it is not tensors; give more",
           config.memory, format_bytes(total), format_bytes(program));
  }
  return total;
}

}  // namespace

RunRecord::RunRecord(const RunView& run)
    : run_(run), peak_flops_(run.rank.device->peak_flops(run.plan.config.factor_type()) * run.communicator.size()) {
  const TrainConfig& config = run.plan.config;
  if (config.trace) {
    tracer_.emplace(run.rank.executor, run.communicator, fs::path(config.out) / "trace.json", run.done + 1,
                    run.last_step);
  }
  usage_ = {.planned_bytes = static_cast<int64_t>(planned_bytes(run.plan, run.rank)),
            .arena_bytes = static_cast<int64_t>(run.rank.program.arena_bytes),
            .live_bytes = static_cast<int64_t>(run.rank.program.live_bytes)};
}

void RunRecord::announce() const {
  const TrainConfig& config = run_.plan.config;
  Progress& progress = run_.progress;
  const int64_t parameters = count_parameters(run_.plan.source.model).all;
  progress.note(fmt::format("{}: {:.1f}M parameters, {}", config.model_name(), static_cast<double>(parameters) / 1e6,
                            run_.data.summary));
  const std::string workers = config.on_gpu()
                                  ? fmt::format("each on its {}", gpu_of_rank(run_.communicator).name.data())
                                  : fmt::format("threads {}", *config.threads);
  progress.note(fmt::format("ranks {}, {}, micro-batch {}, {} a rank", *config.ranks, workers, *config.micro_batch,
                            format_bytes(usage_.planned_bytes)));
  if (const size_t bytes = run_.rank.program.host_bytes; bytes > 0) {
    progress.note(fmt::format("the optimizer takes {} of the host's memory a rank; threads {}", format_bytes(bytes),
                              *config.threads));
  }
  progress.note(fmt::format("precision {}{}{}", config.precision, config.precision_reason.empty() ? "" : ", since ",
                            config.precision_reason));
  if (const size_t layers = run_.plan.training.recomputations.size(); layers > 0) {
    progress.note(fmt::format("recomputing in {} layers to save memory; `weft explain` lists what", layers));
  }
  const auto is_dense = [](const Instruction& one) {
    return one.as<Collective>() != nullptr && one.op->attributes().ends_with(dense_exchange_note);
  };
  if (std::ranges::any_of(run_.rank.program.graphs,
                          [&](const auto& graph) { return std::ranges::any_of(graph.second, is_dense); })) {
    progress.note("with these shardings every token travels to every expert's rank; `weft explain` marks where");
  }
  progress.note(prediction_note(run_.plan));
}

void RunRecord::begin_step(int64_t step) {
  begin_s_ = Executor::clock_s();
  sent_before_ = run_.rank.executor.sent_bytes();
  held_up_before_ = run_.rank.executor.held_up_s();
  if (tracer_) tracer_->begin_step(step);
}

double RunRecord::end_step(int64_t step) {
  const double seconds = Executor::clock_s() - begin_s_;
  usage_.sent_bytes_per_step = static_cast<int64_t>(run_.rank.executor.sent_bytes() - sent_before_);
  const double compute_s = seconds - (run_.rank.executor.held_up_s() - held_up_before_);
  usage_.compute_s_per_step += (compute_s - usage_.compute_s_per_step) / static_cast<double>(step - run_.done);
  if (tracer_) tracer_->end_step(step);
  return seconds;
}

void RunRecord::write(std::span<const SaveTimes> saves, int64_t tokens) {
  usage_.peak_rss_bytes = static_cast<int64_t>(peak_resident_bytes());
  const std::vector<RankUsage> ranks = gather_values(usage_, run_.communicator);
  const Json links = gather_links(run_.communicator);
  if (run_.communicator.rank() != 0) return;
  Json times = Json::array();
  for (const SaveTimes& save : saves) {
    times.push_back({{"step", save.step}, {"write_s", save.write_s}, {"wait_s", save.wait_s}});
  }
  write_run_json(run_.plan, tokens, ranks, links, times);
}

}  // namespace weft
