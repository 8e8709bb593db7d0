#include "weft/commands/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "weft/base/error.h"
#include "weft/config/rates.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/plan/expert_skew.h"
#include "weft/plan/search.h"
#include "weft/train/job/command_line.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/planning.h"
#include "weft/train/job/prediction.h"
#include "weft/train/job/remedies.h"

namespace weft {
namespace {

/// On GPUs: enough tokens for each that the update takes little of a step, within the 4M to 16M tokens of published
/// pretraining runs.
int64_t sensible_batch(const TrainConfig& config, int64_t ranks) {
  if (!config.on_gpu()) return std::max(config.batch, 4 * ranks);
  const int64_t seq = *config.seq;
  const int64_t tokens =
      std::min(ranks * std::clamp<int64_t>(1 << 16, seq, 64 * seq), std::clamp<int64_t>(ranks << 13, 1 << 22, 1 << 24));
  const int64_t samples = std::max<int64_t>(1, tokens / seq);
  return samples < ranks ? samples : samples / ranks * ranks;
}

void resolve_token_count(PlanConfig& config) {
  if (!config.tokens) return;
  config.steps = steps_for_tokens(config);
  config.tokens.reset();
  config.given.insert("steps");
  config.given.erase("tokens");
}

/// The options that describe the job and were not given.
Json assumed_options(const PlanConfig& asked) {
  Json assumed = Json::array();
  for (const std::string name : {"batch", "seq", "steps", "precision", "optimizer", "memory"}) {
    if (asked.is_open(name) && (name != "steps" || (!asked.tokens && !asked.epochs))) assumed.push_back(name);
  }
  return assumed;
}

/// A step of the ramp skips the micro-batches that it does not need, except in a pipeline.
double run_seconds(const PlanConfig& config, const PlanRequest& request, const Prediction& prediction) {
  const Candidate& candidate = prediction.candidate;
  const double step_s = prediction.step.step_s;
  const int64_t at_once = candidate.micro_batch * candidate.layout.dp;
  const int64_t micro_batches = ceil_div(config.batch, at_once);
  double seconds = step_s * static_cast<double>(config.steps);
  if (config.batch_ramp.empty() || candidate.layout.pp > 1 || micro_batches == 1) return seconds;
  PlanRequest shortest = request;
  shortest.settings.batch = at_once;
  const double pass_s = (step_s - predict(shortest, candidate).step.step_s) / static_cast<double>(micro_batches - 1);
  int64_t left = config.steps;
  for (size_t at = 0; at < config.batch_ramp.size(); at += 2) {
    const int64_t steps = std::min(left, config.batch_ramp[at]);
    seconds -= pass_s * static_cast<double>(steps * (micro_batches - ceil_div(config.batch_ramp[at + 1], at_once)));
    left -= steps;
  }
  return seconds;
}

std::string command_for(TrainConfig config, const Candidate& candidate, const Machine& machine) {
  apply_layout(layout_json(candidate), config);
  const LayoutOptions& layout = candidate.layout;
  config.ranks = int64_t{layout.dp} * layout.tp * layout.pp * layout.cp;
  // Left out, --seq would follow the model, and --batch the data.
  config.given.insert({"ranks", "seq", "batch"});
  config.given.erase("layout");
  if (machine.is_gpu() && machine.has_back_end) {
    config.given.insert({"device", "precision"});
    config.given.erase("machine");
  } else if (names_a_profile(config)) {
    config.given.insert("precision");
    if (!machine.is_gpu()) config.given.insert("threads");
  }
  return train_command_line(config);
}

Json candidate_json(const PlanConfig& config, const PlanRequest& request, const Prediction& prediction) {
  const double step_s = prediction.step.step_s;
  const TimeUse& use = prediction.step.use;
  const auto ranks = static_cast<double>(request.ranks);
  const double run_s = run_seconds(config, request, prediction);
  const double error = prediction_error(request.machine, request.ranks, request.model);
  const auto range = [&](double time) { return Json{time * (1 - error), time * (1 + error)}; };
  return {{"layout", layout_json(prediction.candidate)},
          {"step_s", step_s},
          {"step_s_range", range(step_s)},
          {"tokens_per_s", static_cast<double>(config.batch * *config.seq) / step_s},
          {"peak_bytes", prediction.memory.total()},
          {"host_bytes", prediction.memory.host},
          {"fits", prediction.fits},
          {"mfu", prediction.step_flops / step_s / (request.machine.peak_flops * ranks)},
          {"days", config.epochs ? Json() : Json(run_s / 86400)},
          {"days_range", config.epochs ? Json() : range(run_s / 86400)},
          {"gpu_hours", config.epochs || !config.on_gpu() ? Json() : Json(run_s / 3600 * ranks)},
          {"memory", memory_json(prediction.memory)},
          {"time_s",
           {{"matmuls", use.matmuls},
            {"attention", use.attention},
            {"other_kernels", use.other_kernels},
            {"optimizer", use.optimizer},
            {"transfers", use.transfers},
            {"pipeline", use.pipeline},
            {"launching", use.launching}}},
          {"command", command_for(config, prediction.candidate, request.machine)}};
}

Json search_json(const SearchProgress& progress) {
  return {{"estimated", progress.estimated},
          {"simulated", progress.simulated},
          {"complete", !progress.least_open_step_s},
          {"least_open_step_s", progress.least_open_step_s ? Json(*progress.least_open_step_s) : Json()}};
}

Json shortfall_json(const PlanConfig& config, const ModelSource& source, const PlanRequest& request,
                    const Prediction& closest) {
  Json shortfall = {{"bytes", request.excess_bytes(closest.memory)},
                    {"host_bytes", request.excess_host_bytes(closest.memory)},
                    {"fewest_ranks", nullptr},
                    {"command", nullptr},
                    {"remedy", nullptr}};
  for (const Remedy& remedy : memory_remedies(config, source.model)) {
    const std::optional<Candidate> fitting = find_any_fit(plan_request(remedy.config, source, request.machine));
    if (!fitting) continue;
    shortfall["remedy"] = {{"flags", remedy.flags}, {"command", command_for(remedy.config, *fitting, request.machine)}};
    break;
  }
  if (config.on_gpu() && request.memory_limit <= least_gpu_allowances()) return shortfall;
  if (const std::optional<Candidate> fitting = fit_on_more_ranks(request)) {
    const LayoutOptions& layout = fitting->layout;
    shortfall["fewest_ranks"] = layout.dp * layout.tp * layout.pp * layout.cp;
    shortfall["command"] = command_for(config, *fitting, request.machine);
  }
  return shortfall;
}

/// A job that barely fits may be left with a layout that spreads its state thinly, and then waits for it.
bool is_cramped(const PlanRequest& request, const Prediction& best) {
  return request.open.recompute && best.candidate.recompute > 0 && best.step.use.transfers > 0.75 * best.step.step_s;
}

/// The mildest remedy that makes it at least 1.5 times as fast, or null.
Json faster_json(const PlanConfig& config, const ModelSource& source, const PlanRequest& request, double step_s) {
  for (const Remedy& remedy : memory_remedies(config, source.model)) {
    PlanRequest roomier = plan_request(remedy.config, source, request.machine);
    roomier.settings.compile_threads = request.settings.compile_threads;
    // Unlike the search, this is quick, and takes a remedy that the job refuses for one that does not fit.
    if (!find_any_fit(roomier)) continue;
    const Prediction best = search_layouts(roomier, 1).best.front();
    if (!best.fits || 1.5 * best.step.step_s > step_s) continue;
    return {{"flags", remedy.flags},
            {"step_s", best.step.step_s},
            {"command", command_for(remedy.config, best.candidate, request.machine)}};
  }
  return nullptr;
}

PlanConfig on_ranks(PlanConfig config, int64_t ranks) {
  config.ranks = ranks;
  return config;
}

/// The batch is chosen for `most_ranks`, so that all sizes are compared on one job.
Json plan_size(const PlanConfig& asked, int64_t most_ranks) {
  PlanConfig config = asked;
  const ModelSource source = open_planned_model(config, Purpose::look_at);
  Machine machine = open_machine(config, false);
  if (!config.expert_load.empty()) machine.expert_skew = read_expert_skew(config.expert_load, source.model.experts);
  adopt_machine(machine, config);
  if (config.is_open("batch") && config.batch_ramp.empty()) {
    config.batch = sensible_batch(config, std::max(most_ranks, *config.ranks));
  }
  resolve_token_count(config);
  PlanRequest request = plan_request(config, source, machine);
  request.settings.compile_threads = default_cpu_threads(1);

  const auto [predictions, progress] = search_layouts(request, *config.top);
  const double tokens = static_cast<double>(samples_through(config, config.steps)) * static_cast<double>(*config.seq);
  Json result = {{"machine",
                  {{"name", machine.name},
                   {"device", machine.device},
                   {"measured", machine.measured},
                   {"fitted", machine.fitted},
                   {"has_back_end", machine.has_back_end},
                   {"precision", machine.precision}}},
                 {"precision", config.precision},
                 {"optimizer", config.optimizer},
                 {"ranks", request.ranks},
                 {"limit_bytes", request.memory_limit},
                 {"host_limit_bytes", machine.host_memory_bytes > 0 ? Json(request.host_limit()) : Json()},
                 {"batch", config.batch},
                 {"seq", *config.seq},
                 {"steps", config.epochs ? Json() : Json(config.steps)},
                 {"tokens", config.epochs ? Json() : Json(tokens)},
                 {"assumed", assumed_options(asked)},
                 {"assumes_skew", source.model.experts > 0 && machine.expert_skew.points.empty()},
                 {"search", search_json(progress)},
                 {"candidates", Json::array()}};
  for (const Prediction& prediction : predictions)
    result["candidates"].push_back(candidate_json(config, request, prediction));
  const Prediction& best = predictions.front();
  if (!best.fits) result["shortfall"] = shortfall_json(config, source, request, best);
  result["faster_with"] =
      best.fits && is_cramped(request, best) ? faster_json(config, source, request, best.step.step_s) : Json();
  if (!config.trace_file.empty()) {
    write_simulated_trace(compile_candidate(request.model, request.settings, best.candidate).programs, machine,
                          config.trace_file);
  }
  return result;
}

}  // namespace

Options plan_options(PlanConfig& config) {
  Options options = train_options(config);
  const auto row = [&](const char* name) -> Option& { return *std::ranges::find(options, name, &Option::name); };
  row("data").required = false;
  row("batch").target = &config.chosen_batch;
  row("batch").help = "Samples in a step, over all ranks. Default: one that suits the largest of --ranks.";
  row("ranks").target = &config.sizes;
  row("ranks").placeholder = "N...";
  row("ranks").help =
      "Ranks to plan for. Several sizes are compared by days and GPU-hours. Default: --dp times --tp times --pp times "
      "--cp.";
  row("precision").help +=
      " With another --machine than local, it is the profile's, which for GPUs is bf16 unless it is fp8.";
  row("device").help =
      "With --machine local, cuda plans for this machine's GPUs. Any other profile implies the device.";
  options.push_back(
      {"trace-file", "FILE", &config.trace_file, "Write a Perfetto trace of the best layout's simulated step."});
  row("layout").choices = {"auto"};
  options.push_back(
      {"top", "N", &config.top, "Show at most N layouts. Default: 5, or 1 for each of several sizes.", 1, 100});
  options.push_back({"expert-load", "RUN|even", &config.expert_load,
                     "Take routing to be as uneven as in a run's last steps, or even. Default: a usual skew."});
  return options;
}

Json plan_layouts(PlanConfig config) {
  const std::vector<int64_t>& sizes = config.sizes;
  config.batch = config.chosen_batch.value_or(config.batch);
  config.top = config.top.value_or(sizes.size() > 1 ? 1 : 5);
  if (sizes.size() <= 1) return plan_size(sizes.empty() ? config : on_ranks(config, sizes.front()), 1);
  if (!config.trace_file.empty()) refuse("--trace-file: holds one step, but --ranks has several sizes; give one");
  // A size that cannot be is refused before any search takes its time.
  for (const int64_t ranks : sizes) {
    PlanConfig trial = on_ranks(config, ranks);
    resolve_ranks(trial);
    if (names_a_profile(trial)) open_machine(trial, true);
  }
  Json results = Json::array();
  for (const int64_t ranks : sizes) results.push_back(plan_size(on_ranks(config, ranks), std::ranges::max(sizes)));
  return {{"sizes", results}};
}

}  // namespace weft
