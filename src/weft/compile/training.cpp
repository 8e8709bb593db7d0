#include "weft/compile/training.h"

#include <algorithm>

#include "weft/compile/backward.h"
#include "weft/compile/optimizer.h"
#include "weft/sharding/explicit_reshards.h"

namespace weft {
namespace {

ShardedGraph compile_block(const Model& model, const Layout& layout, const SampleBlock& block) {
  const ShardedForward forward = shard_forward(model, layout, block);
  ShardedGraph graph = insert_reshards(forward.sharded, layout.mesh(), forward.weights);
  return block.training ? with_gradients(std::move(graph), layout.mesh(), forward.weights) : graph;
}

double flops_of(const Graph& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes()) flops += node.op->flops(graph.types(node.inputs));
  return flops;
}

/// For each accumulator, a sharding that takes all its terms without a transfer.
std::map<std::string, Sharding> accumulator_shardings(const ShardedGraph& block, const Mesh& mesh) {
  std::map<std::string, Sharding> shardings;
  for (const Output& output : block.graph.outputs()) {
    const Sharding& term = block.shardings[output.value];
    Sharding& all = shardings.emplace(output.name, term).first->second;
    all.partial = partial_union(mesh, all, term);
  }
  return shardings;
}

void declare_weight(Module& module, const Parameter& parameter, const ParameterShardings& shardings) {
  const TensorType type{DType::f32, parameter.shape()};
  module.declare(parameter.name(), {type, shardings.stored, BufferKind::weight});
  module.declare(gradient_name(parameter.name()), {type, shardings.gradient, BufferKind::gradient});
  for (const std::string& name : moment_names(parameter.name())) {
    module.declare(name, {type, shardings.optimizer, BufferKind::optimizer});
  }
}

}  // namespace

SampleBlock micro_batch_block(const Layout& layout, const TrainingSettings& settings) {
  const int64_t samples = std::min(settings.batch, settings.micro_batch * layout.options().dp);
  return {std::string(blocks::micro_batch), samples, settings.seq, true};
}

TrainingModule compile_training(const Model& model, const Layout& layout, const TrainingSettings& settings) {
  TrainingModule training{Module(layout.mesh())};
  Module& module = training.module;
  const auto add_block = [&](std::string_view name, const ShardedGraph& graph) {
    module.add_block(std::string(name), graph);
  };
  const SampleBlock whole = micro_batch_block(layout, settings);
  const ShardedGraph micro_batch = compile_block(model, layout, whole);
  training.step_flops =
      flops_of(micro_batch.graph) * static_cast<double>(settings.batch) / static_cast<double>(whole.samples);

  const std::map<std::string, Sharding> accumulators = accumulator_shardings(micro_batch, layout.mesh());
  std::vector<ShardedParameter> stored;
  std::vector<ShardedParameter> optimized;
  for (const Parameter& parameter : model.parameters()) {
    const ParameterShardings shardings =
        layout.parameter_shardings(parameter.shape(), accumulators.at(gradient_name(parameter.name())));
    declare_weight(module, parameter, shardings);
    stored.push_back({parameter, shardings.stored});
    optimized.push_back({parameter, shardings.optimizer});
  }
  add_block(blocks::random_weights, random_weights_graph(stored, settings.seed));
  add_block(blocks::zero_moments, zero_moments_graph(optimized));

  add_block(blocks::micro_batch, micro_batch);
  int64_t taken = 0;
  for (; taken + whole.samples <= settings.batch; taken += whole.samples) {
    training.schedule.push_back({blocks::micro_batch, taken});
  }
  if (taken < settings.batch) {
    const SampleBlock rest{std::string(blocks::remainder), settings.batch - taken, settings.seq, true};
    add_block(blocks::remainder, compile_block(model, layout, rest));
    training.schedule.push_back({blocks::remainder, taken});
  }

  ShardedGraph update = update_graph(optimized, settings.adamw);
  const Tensor loss_sum = update.set(update.graph.input(std::string(loss_sum_name), {}), {});
  update.graph.output(std::string(step_loss_name), loss_sum);
  add_block(blocks::update, insert_reshards(update, layout.mesh()));

  if (settings.evaluates) {
    add_block(blocks::evaluate,
              compile_block(model, layout, {std::string(blocks::evaluate), whole.samples, whole.seq}));
  }
  return training;
}

Module compile_evaluation(const Model& model, const Layout& layout, int64_t samples, int64_t seq) {
  const std::string name(blocks::evaluate);
  Module module(layout.mesh());
  module.add_block(name, compile_block(model, layout, {name, samples, seq}));
  return module;
}

}  // namespace weft
