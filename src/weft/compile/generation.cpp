#include "weft/compile/generation.h"

#include <fmt/core.h>
#include <algorithm>

#include "weft/compile/passes/forward.h"
#include "weft/compile/passes/hoist.h"
#include "weft/graph/rewrite.h"
#include "weft/sharding/explicit_reshards.h"

namespace weft {
namespace {

constexpr int64_t most_prefill_tokens = 512;

Graph with_caches(const Graph& plain, MixerCache cache) {
  Graph cached;
  const auto input = [&](const char* name) {
    return cached.tensor(*find_input(plain, fmt::format("{}.{}", cache.graph, name)));
  };
  using namespace generation_buffer;
  cache.places = {input(place), input(shared), input(shared_count)};
  rewrite(plain, cached, [&](const Node& node, std::vector<Tensor> inputs) -> std::vector<Tensor> {
    const auto* mixer = node.as<SequenceMixer>();
    if (mixer == nullptr) return {};
    ++cache.index;
    return mixer->with_cache(std::move(inputs), cache);
  });
  // A prefill's unnamed output has only kept the mixers alive.
  for (const Output& output : cached.release_outputs()) {
    if (!output.name.empty()) cached.output(output, cached.tensor(output.value));
  }
  Graph live;
  rewrite(cached, live, [](const Node&, const std::vector<Tensor>&) { return std::vector<Tensor>(); });
  return live;
}

void draw_next(ModelBuilder& m, const ModelOutput& output, const GenerationSettings& settings) {
  using namespace generation_buffer;
  const auto named = [](const char* name) { return fmt::format("{}.{}", sequences::decode, name); };
  Shape seen = m.tokens().shape();
  seen.push_back(settings.sampling.repetition_penalty == 1 ? 1 : settings.prompt_tokens + settings.new_tokens);
  const Tensor tokens = m.graph().input(named(history), {DType::i32, seen}, {"batch", "", ""});
  const Tensor logits = label(output.logits_of(output.hidden), "logits", {"batch", "", "vocab"});
  const std::vector<Tensor> results = apply_op(Draw(settings.sampling), {logits, m.input(key, DType::i32), tokens});
  m.graph().output(named(log_prob), label(results[0], log_prob, {"batch", ""}));
  m.graph().output(named(drawn), label(results[1], drawn, {"batch", ""}));
}

WholeGraph shard_cached(const Model& model, const Layout& layout, const GenerationSettings& settings,
                        Quantization quantization, std::string_view name, const TokenRuns& runs) {
  const Objective objective = [&](Batch& batch, const Model& own) {
    ModelBuilder& m = batch.builder();
    m.context = settings.context;
    using namespace generation_buffer;
    for (const char* input : {place, shared, shared_count}) m.input(input, DType::i32);
    const ModelOutput output = own.forward(m);
    name == sequences::decode ? draw_next(m, output, settings) : m.graph().output("", output.hidden);
  };
  const BatchSpec spec{std::string(name), int64_t{layout.options().dp} * layout.options().cp,
                       runs.back().place + runs.back().count};
  const ShardedForward forward = shard_forward(model, objective, layout, spec, quantization, [&](const Graph& plain) {
    return with_caches(plain, {.graph = spec.name, .runs = runs, .capacity = settings.row_place(settings.rows)});
  });
  return {spec.name, insert_reshards(forward.sharded, layout.mesh(), forward.weights), forward.weights};
}

void declare_generation_buffers(Module& module, const ShardedGraph& stage) {
  const auto declare = [&](const std::string& name, ValueId id) {
    if (module.buffers().contains(name)) return;
    TensorType type = stage.graph.value(id).type;
    if (name.starts_with(kv_cache_prefix)) type.dtype = factor_type_of(module.options().precision);
    module.declare(name, {type, stage.shardings[id].reduced(), BufferKind::generation});
  };
  for (const ValueId id : stage.graph.inputs()) declare(stage.graph.value(id).name, id);
  for (const Output& output : stage.graph.outputs()) declare(output.name, output.value);
}

}  // namespace

GenerationGraphs shard_generation(const Model& model, const Layout& layout, const GenerationSettings& settings,
                                  Quantization quantization) {
  const Layout own = layout.for_generation();
  const int64_t known = std::max<int64_t>(1, settings.prompt_tokens - 1);
  const TokenRuns chunk = {{0, ceil_div(known, ceil_div(known, most_prefill_tokens))}};
  TokenRuns rows;
  for (int64_t row = 0; row < settings.rows; ++row) rows.push_back({row, 1});
  GenerationGraphs graphs{shard_cached(model, own, settings, quantization, sequences::prefill, chunk),
                          shard_cached(model, own, settings, quantization, sequences::decode, rows)};
  if (settings.step_prompts == 0) return graphs;
  graphs.prelude = {
      {std::string(sequences::begin_generation), 1},
      {std::string(sequences::prefill), settings.step_prompts * ceil_div(known, chunk[0].count)},
      {std::string(sequences::decode), ceil_div(settings.step_completions, settings.rows) * settings.new_tokens}};
  return graphs;
}

void add_generation(Pipeline& pipeline, const GenerationGraphs& graphs, const StagePartition& partition,
                    const Schedule& schedule) {
  add_forward_sequence(pipeline, graphs.prefill, partition, schedule,
                       [](Module& module, ShardedGraph& stage, int) { declare_generation_buffers(module, stage); });
  std::vector<std::vector<Call>> beginnings(pipeline.modules.size());
  add_forward_sequence(pipeline, graphs.decode, partition, schedule,
                       [&](Module& module, ShardedGraph& stage, int index) {
                         declare_generation_buffers(module, stage);
                         const std::string name = fmt::format("{}.{}", sequences::begin_generation, index);
                         if (hoist_weight_work(module, stage, graphs.decode.weights, name))
                           beginnings[module.pipeline_rank()].push_back({name});
                       });
  for (Module& module : pipeline.modules) {
    module.add_sequence(sequences::begin_generation, beginnings[module.pipeline_rank()]);
    module.prelude = graphs.prelude;
  }
}

Pipeline compile_generation(const Model& model, const Layout& layout, const GenerationSettings& settings,
                            Precision precision) {
  const GenerationGraphs graphs = shard_generation(model, layout, settings);
  const ShardedGraph& whole = graphs.decode.sharded;
  const int stages = layout.options().pp;
  const StagePartition partition = partition_stages(whole.graph, stages);
  const Schedule schedule = make_schedule("1f1b", {.pp = stages, .micro_batches = 1, .times = partition.times});
  const StagedGraph staged = stage_graph(graphs.decode, layout.mesh(), partition, schedule);
  std::set<std::string> buffers;
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.is_buffer) buffers.insert(parameter.name());
  }
  Pipeline pipeline;
  for (const ShardedGraph& stage : staged.stages.graphs) {
    Module& module =
        pipeline.modules.emplace_back(layout.mesh(), pipeline.modules.size(), ModuleOptions{.precision = precision});
    for (const ValueId id : stage.graph.inputs()) {
      const Value& input = stage.graph.value(id);
      if (!graphs.decode.weights.contains(input.name)) continue;
      const DType dtype = buffers.contains(input.name) ? DType::f32 : factor_type_of(precision);
      module.declare(input.name, {{dtype, input.type.shape}, stage.shardings[id], BufferKind::weight});
    }
  }
  add_generation(pipeline, graphs, partition, schedule);
  return pipeline;
}

}  // namespace weft
