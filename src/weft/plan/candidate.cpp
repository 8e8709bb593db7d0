#include "weft/plan/candidate.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "weft/base/parallel_for.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

CompiledCandidate compile_with(ArenaEffort effort, const Model& model, TrainingSettings settings,
                               const Candidate& candidate) {
  settings.micro_batch = candidate.micro_batch;
  const Layout layout(candidate.layout, all_parameters(model));
  const TrainingCompiler compiler(model, layout, settings);
  CompiledCandidate compiled{compiler.compile(compiler.in_every_layer(recompute_modes[candidate.recompute].rule))};
  compiled.programs = first_programs(compiled.training.pipeline, settings.compile_threads, effort);
  return compiled;
}

/// A cluster's pipeline has too many ranks to pack each one tightly. Packing only lowers a rank's bytes, so it is
/// enough to pack the fullest until one stays the fullest.
MemoryUse fullest_rank(const MemoryModel& model, const CompiledCandidate& compiled, ArenaEffort effort) {
  const Pipeline& pipeline = compiled.training.pipeline;
  std::vector<MemoryUse> uses = model(pipeline, compiled.programs);
  std::vector<bool> is_tight(uses.size(), effort == ArenaEffort::tight);
  const uint64_t host = std::ranges::max(uses, {}, &MemoryUse::host).host;
  while (true) {
    const size_t rank = std::ranges::max_element(uses, {}, &MemoryUse::total) - uses.begin();
    uses[rank].host = host;
    if (is_tight[rank]) return uses[rank];
    const Program packed = compile_program(pipeline.modules[rank], 0);
    uses[rank] = model(pipeline, {&packed, 1}).front();
    is_tight[rank] = true;
  }
}

}  // namespace

uint64_t PlanRequest::host_limit() const {
  if (machine.host_memory_bytes == 0) return std::numeric_limits<uint64_t>::max();
  return static_cast<uint64_t>(machine.host_memory_bytes) / std::min(ranks, machine.ranks_per_host);
}

CompiledCandidate compile_candidate(const Model& model, TrainingSettings settings, const Candidate& candidate) {
  const ArenaEffort effort = settings.is_only_simulated ? ArenaEffort::quick : ArenaEffort::tight;
  return compile_with(effort, model, std::move(settings), candidate);
}

Prediction predict(const PlanRequest& request, const Candidate& candidate) {
  TrainingSettings settings = request.settings;
  // What only a real run needs takes memory too.
  const bool is_for_cluster = std::exchange(settings.is_only_simulated, false);
  const ArenaEffort effort = is_for_cluster && candidate.layout.pp > 2 ? ArenaEffort::quick : ArenaEffort::tight;
  CompiledCandidate compiled = compile_with(effort, request.model, std::move(settings), candidate);
  std::vector<Program>& programs = compiled.programs;
  Pipeline& pipeline = compiled.training.pipeline;
  const MemoryUse memory = fullest_rank(request.memory_model, compiled, effort);
  const Workload workload = step_workload(programs, request.machine.ranks_per_host);
  const double prelude_s = simulate_prelude(programs, request.machine);
  // Freeing them takes a tenth of the time that making them does.
  parallel_for(programs.size(), request.settings.compile_threads, [&](size_t rank) {
    programs[rank] = Program();
    pipeline.modules[rank] = Module();
  });
  SimulatedStep step = simulate_step(workload, request.machine);
  step.step_s += prelude_s;
  step.use.other_kernels += prelude_s;
  return {candidate, step, compiled.training.step_flops, memory,
          memory.total() <= request.memory_limit && memory.host <= request.host_limit()};
}

}  // namespace weft
