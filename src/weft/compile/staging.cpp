#include "weft/compile/staging.h"

#include "weft/base/parallel_for.h"

namespace weft {

StagedGraph stage_graph(const WholeGraph& whole, const Mesh& mesh, const StagePartition& partition,
                        const Schedule& schedule) {
  std::vector<bool> defers_weights(schedule.stages);
  for (const std::vector<StageCall>& calls : schedule.ranks) {
    for (const StageCall& call : calls) {
      if (call.work == Work::weight_gradient) defers_weights[call.stage] = true;
    }
  }
  return {whole.name, split_into_stages(whole.sharded, mesh, partition, whole.weights, defers_weights)};
}

std::vector<std::vector<Call>> add_stages(Pipeline& pipeline, const Schedule& schedule, const Timeline& timeline,
                                          const GraphOfMicroBatch& graph_of, size_t threads) {
  parallel_for(pipeline.modules.size(), threads, [&](size_t rank) {
    Module& module = pipeline.modules[rank];
    for (const StageCall& call : schedule.ranks[module.pipeline_rank()]) {
      const StagedGraph& staged_graph = graph_of(call.micro_batch);
      const std::string name = staged_graph.graph_name(call.stage);
      if (!module.graphs().contains(name)) module.add_graph(name, staged_graph.stages.graphs[call.stage]);
    }
  });
  return derive_calls(schedule, timeline, graph_of, factor_type_of(pipeline.modules[0].options().precision),
                      pipeline.p2p_buffer_bytes);
}

void add_forward_sequence(Pipeline& pipeline, const WholeGraph& whole, const StagePartition& partition,
                          Schedule schedule, const AmendStage& amend) {
  schedule.micro_batches = 1;
  Timeline all_at_once;
  for (std::vector<StageCall>& calls : schedule.ranks) {
    std::erase_if(calls, [](const StageCall& call) { return call.work != Work::forward || call.micro_batch != 0; });
    all_at_once.ranks.emplace_back(calls.size(), CallTime{0, 1});
  }
  StagedGraph staged = stage_graph(whole, pipeline.modules[0].mesh(), partition, schedule);
  for (Module& module : pipeline.modules) {
    for (const StageCall& call : schedule.ranks[module.pipeline_rank()]) {
      if (amend) amend(module, staged.stages.graphs[call.stage], call.stage);
    }
  }
  const auto calls = add_stages(pipeline, schedule, all_at_once, [&](int) -> const StagedGraph& { return staged; });
  for (Module& module : pipeline.modules) module.add_sequence(whole.name, calls[module.pipeline_rank()]);
}

}  // namespace weft
