#include "weft/plan/candidate.h"

#include <algorithm>

namespace weft {

MemoryModel device_memory_model(const Machine& machine) {
  return [reserved = static_cast<uint64_t>(machine.reserved_bytes)](const Pipeline& pipeline,
                                                                    std::span<const Program> programs) {
    std::vector<MemoryUse> uses;
    for (const Program& program : programs) {
      MemoryUse& use = uses.emplace_back(arena_use(pipeline.modules[program.pipeline_rank], program));
      use.buffers += used_mailbox_bytes(pipeline, program);
      use.program = reserved;
    }
    return uses;
  };
}

CompiledCandidate compile_candidate(const Model& model, TrainingSettings settings, const Candidate& candidate) {
  settings.micro_batch = candidate.micro_batch;
  const Layout layout(candidate.layout, model.parameters());
  const TrainingCompiler compiler(model, layout, settings);
  CompiledCandidate compiled{compiler.compile(compiler.in_every_layer(recompute_modes[candidate.recompute].rule))};
  compiled.programs = first_programs(compiled.training.pipeline);
  return compiled;
}

Prediction predict(const PlanRequest& request, const Candidate& candidate) {
  const auto [training, programs] = compile_candidate(request.model, request.settings, candidate);
  const MemoryUse memory = std::ranges::max(request.memory_model(training.pipeline, programs), {}, &MemoryUse::total);
  return {candidate, simulate_step(step_workload(programs, request.machine.ranks_per_host), request.machine),
          training.step_flops, memory, memory.total() <= request.memory_limit};
}

}  // namespace weft
