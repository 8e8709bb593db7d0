#include "weft/train/log/step_sums.h"

#include "weft/compile/passes/update.h"
#include "weft/objectives/expert_balance.h"
#include "weft/train/data/source_names.h"

namespace weft {
namespace {

/// None if the objective has no such sum.
std::vector<std::vector<float>> rows_of_total(Executor& executor, std::string_view sum) {
  if (!executor.program().buffers.contains(total_name(sum))) return {};
  const Operand& total = executor.buffer(total_name(sum));
  std::vector rows(total.global.shape[0], std::vector<float>(total.global.shape[1]));
  for (size_t at = 0; std::vector<float> & row : rows) {
    executor.read(total, std::as_writable_bytes(std::span(row)), at);
    at += std::span(row).size_bytes();
  }
  return rows;
}

}  // namespace

StepSums::StepSums(const TrainingPlan& plan)
    : scalars_(
          declared_scalars(plan.settings.objective, plan.source.model, micro_batch_spec(plan.layout, plan.settings))),
      sources_(blend_names(plan.config)) {}

void StepSums::add_to(StepMetrics& metrics, Executor& executor) const {
  for (const auto& [name, weight] : scalars_) {
    if (name != loss_name)
      metrics.scalars.push_back({name, executor.read_scalar(executor.buffer(total_name(name))) / weight});
  }
  for (size_t source = 0; const std::vector<float>& sums : rows_of_total(executor, source_sums_name)) {
    if (sums[1] > 0) metrics.scalars.push_back({"loss/" + sources_[source], sums[0] / sums[1]});
    ++source;
  }
  for (const std::vector<float>& load : rows_of_total(executor, expert_load_name))
    metrics.expert_load.emplace_back(load.begin(), load.end());
}

}  // namespace weft
