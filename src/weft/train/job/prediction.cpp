#include "weft/train/job/prediction.h"

#include <fstream>

#include "weft/base/error.h"
#include "weft/runtime/trace.h"
#include "weft/train/job/planning.h"

namespace weft {

Machine machine_of_run(const TrainConfig& config) {
  Machine machine = open_machine(config, true);
  machine.measured = machine.measured && machine.precision == config.precision;
  return machine;
}

double predict_step(std::span<const Program> programs, const Machine& machine) {
  return simulate_step(step_workload(programs, machine.ranks_per_host), machine).step_s +
         simulate_prelude(programs, machine);
}

double prediction_error(const Machine& machine, int64_t ranks, const Model& model) {
  return machine.error_at(ceil_div(ranks, machine.ranks_per_host), model.experts > 0);
}

void write_predicted_trace(const TrainingPlan& plan) {
  write_simulated_trace(plan.programs, plan.prediction.machine, fs::path(plan.config.out) / "trace-predicted.json");
}

std::string short_duration(double seconds) {
  if (seconds >= 86400) return fmt::format("{:.1f} days", seconds / 86400);
  if (seconds >= 3600) return fmt::format("{:.1f} hours", seconds / 3600);
  return seconds >= 100 ? fmt::format("{:.1f} minutes", seconds / 60) : fmt::format("{:.3g} s", seconds);
}

std::string prediction_note(const TrainingPlan& plan) {
  const auto& [machine, step_s] = plan.prediction;
  return fmt::format("predicted: {} a step (±{:.0f}%), {:.0f} tokens/s, {}{} for {} steps{}", short_duration(step_s),
                     100 * prediction_error(machine, *plan.config.ranks, plan.source.model),
                     static_cast<double>(plan.settings.batch * plan.settings.seq) / step_s,
                     plan.config.batch_ramp.empty() && !plan.config.has_pair_rows() ? "" : "at most ",
                     short_duration(step_s * static_cast<double>(plan.config.steps)), plan.config.steps,
                     machine.measured   ? ""
                     : machine.is_gpu() ? " (rough: from a profile that was not measured on this GPU)"
                                        : " (rough: not all of this machine was measured; see `weft bench`)");
}

void write_simulated_trace(std::span<const Program> programs, const Machine& machine, const fs::path& path) {
  check_replaceable(path, trace_signature);
  std::ofstream file(path, std::ios::binary);
  if (!file) refuse("{}: cannot write the trace: {}; name another file", path.string(), system_reason());
  const SimulatedStep step = simulate_step(step_workload(programs, machine.ranks_per_host), machine, true);
  file << trace_head(true);
  for (size_t rank = 0; rank < programs.size(); ++rank) {
    std::vector<InstructionTime> times;
    for (const SimulatedSpan& span : step.spans[rank]) times.push_back({span.begin_s, span.end_s, span.done_s});
    const StepTimes whole{0, 0, step.step_s, times};
    write_rank_trace(programs[rank], {&whole, 1}, [&](std::string_view text) { file << text; });
  }
  if (!(file << trace_tail << std::flush)) fail("{}: cannot write the trace: {}", path.string(), system_reason());
}

}  // namespace weft
