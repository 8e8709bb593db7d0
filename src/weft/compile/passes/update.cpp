#include "weft/compile/passes/update.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "weft/base/hash.h"
#include "weft/compile/passes/backward.h"
#include "weft/compile/passes/exact_ops.h"
#include "weft/compile/passes/whole_ops.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/models/teacher.h"
#include "weft/objectives/expert_balance.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/fill.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/reshard.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {
namespace {

/// That of an accumulator.
TensorType accumulator_type(const Shape& shape, int digit_bits) {
  return {digit_bits > 0 ? DType::binned : DType::f32, shape};
}

/// A weight's sum of squares is partial over the axes that split it, so each element counts once. Sums that are
/// partial alike are added first, and then share one all-reduce. For binned gradients the result is the norm's digits.
Tensor squared_norm_of(ShardedGraph& update, std::span<const Tensor> gradients, int digit_bits) {
  const Sharding whole = Sharding::replicated(digit_bits > 0 ? 1 : 0);
  const auto scalar = [&](Tensor tensor) { return update.set(tensor, whole); };
  const auto zero = [&] { return scalar(fill(update.graph, Shape(whole.dims.size(), sum_digits), 0)); };
  std::map<Axes, Tensor> sums;
  for (const Tensor& gradient : gradients) {
    Axes split;
    for (const Axes& axes : update.of(gradient).dims) split.insert(split.end(), axes.begin(), axes.end());
    std::ranges::sort(split);
    if (digit_bits > 0) {
      const Tensor before = sums.contains(split) ? sums[split] : zero();
      sums[split] = scalar(apply_op(SquareDigits(digit_bits), {before, gradient})[0]);
      continue;
    }
    const Tensor squares = scalar(sum_squares(gradient));
    if (const auto [sum, is_first] = sums.emplace(split, squares); !is_first)
      sum->second = scalar(sum->second + squares);
  }
  if (sums.empty()) return zero();
  Tensor total;
  for (const auto& [split, sum] : sums) total = total.graph == nullptr ? sum : scalar(total + sum);
  return scalar(apply_op(Reshard(whole, whole, "the gradient's norm"), {total})[0]);
}

/// An outlier then looks to each optimizer like an overflow, on which it changes nothing.
Tensor infinite_from_limit(ShardedGraph& update, Tensor squared_norm) {
  const Tensor limit = update.set(update.graph.input(std::string(squared_limit_name), {DType::f32, {}}), {});
  const Tensor is_below = update.set(precise_map(Function::greater, {limit, squared_norm}), {});
  return update.set(precise_map(Function::divide, {squared_norm, is_below}), {});
}

/// Whether one reduce-scatter takes a gradient from its accumulator to the optimizer.
bool is_only_scattered(const ParameterShardings& shardings) {
  const Axes splitting = splitting_axes(shardings.optimizer);
  const Axes& partial = shardings.gradient.partial;
  return !partial.empty() && std::ranges::all_of(partial, [&](const AxisRef& axis) { return clash(axis, splitting); });
}

/// With a buffer of its own to go into, that reduce-scatter can start while the backward pass still runs.
Tensor scatter_into_buffer(ShardedGraph& update, const HeldParameter& entry, int digit_bits) {
  const std::string name = gradient_name(entry.parameter.name());
  const Sharding &whole = entry.shardings.gradient, &split = entry.shardings.optimizer;
  const Tensor gradient =
      update.set(update.graph.input(name, accumulator_type(entry.parameter.shape(), digit_bits)), whole);
  const Tensor reduced = update.set(apply_op(Reshard(whole, split, "reading " + name), {gradient})[0], split);
  update.graph.output("reduced." + name, reduced);
  return reduced;
}

Tensor sum_over(const std::vector<int>& ranks, ShardedGraph& update, Tensor value, const std::string& cause) {
  if (ranks.size() == 1) return value;
  const Sharding sharding = update.of(value);
  return update.set(apply_op(StageSum(ranks, cause), {value})[0], sharding);
}

/// The optimizer's own graph. Only its inputs and outputs are pinned, and propagation shards the rest.
ShardedGraph optimizer_graph(std::span<const HeldParameter> parameters, const Optimizer& optimizer, const Mesh& mesh,
                             Precision precision, int digit_bits) {
  Graph graph;
  graph.enter({"optimizer"});
  PinnedShardings pinned;
  const auto input = [&](std::string_view name, const Shape& shape, const Sharding& sharding, int bits = 0) {
    pinned[std::string(name)] = sharding;
    const Tensor value = graph.input(std::string(name), accumulator_type(shape, bits));
    return bits > 0 ? apply_op(RoundSum(bits), {value})[0] : value;
  };
  const Shape values = {optimizer.step_value_count()};
  const Tensor squared_norm = input(squared_norm_name, {}, {}),
               usual_step = input(optimizer_step_name, values, Sharding::replicated(1));
  const bool has_embeddings = std::ranges::any_of(parameters, &HeldParameter::is_embedding);
  const Tensor embedding_step =
      has_embeddings ? input(embedding_step_name, values, Sharding::replicated(1)) : usual_step;
  for (const HeldParameter& entry : parameters) {
    const std::string& weight = entry.parameter.name();
    const auto own = [&](const std::string& name, int bits = 0) {
      return input(name, entry.parameter.shape(), entry.shardings.optimizer, bits);
    };
    std::vector<std::string> names = {precision == Precision::mixed ? master_name(weight) : weight};
    UpdateInputs inputs{own(names[0]),
                        own(gradient_name(weight), digit_bits),
                        {},
                        entry.is_embedding ? embedding_step : usual_step,
                        squared_norm};
    for (const StateSpec& state : optimizer.state(entry.parameter))
      inputs.state.push_back(own(names.emplace_back(state.name_for(weight))));
    const std::vector<Tensor> updated = optimizer.update(entry.parameter, inputs);
    for (size_t i = 0; i < names.size(); ++i) graph.output(names[i], updated.at(i));
    // Each rank rounds its own part, so that the parts travel as bf16.
    if (precision == Precision::mixed) graph.output(weight, apply_op(Copy(), {updated[0]})[0]);
    pinned[weight] = entry.shardings.optimizer;
  }
  return shard_sharing_whole_ops(std::move(graph), mesh, std::move(pinned));
}

/// Every rank moves its own copy of each bias, unless the step is skipped.
ShardedGraph bias_graph(const BiasUpdate& biases, const Shape& load_shape) {
  Graph graph;
  graph.enter({"optimizer"});
  const Tensor load = graph.input(std::string(expert_load_name), {DType::f32, load_shape});
  const Tensor is_sound = map(Function::is_finite, {graph.input(std::string(squared_norm_name), {DType::f32, {}})});
  for (const HeldParameter& entry : biases.frozen) {
    if (!entry.parameter.router) continue;
    const Tensor bias = graph.input(entry.parameter.name(), {DType::f32, entry.parameter.shape()});
    graph.output(entry.parameter.name(),
                 select(is_sound, rebalanced(bias, load, *entry.parameter.router, biases.rate), bias));
  }
  return ShardedGraph::replicated(std::move(graph));
}

/// The inputs of `part` that `made` names are values of `whole` already.
void append_graph(ShardedGraph& whole, const ShardedGraph& part, const std::map<std::string, Tensor>& made) {
  std::vector<ValueId> ids(part.graph.values().size());
  for (const ValueId id : part.graph.inputs()) {
    const Value& value = part.graph.value(id);
    ids[id] = (made.contains(value.name) ? made.at(value.name)
                                         : whole.set(whole.graph.input(value.name, value.type), part.shardings[id]))
                  .id;
  }
  for (const Node& node : part.graph.nodes()) {
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(whole.graph.tensor(ids[id]));
    const std::vector<Tensor> results = add_sharded_like(part, node, whole, node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) ids[node.outputs[i]] = results[i].id;
  }
  for (const Output& output : part.graph.outputs()) whole.graph.output(output, whole.graph.tensor(ids[output.value]));
}

}  // namespace

std::string total_name(std::string_view sum) { return "total." + std::string(sum); }

ShardedGraph random_weights_graph(std::span<const HeldParameter> parameters, uint64_t seed, Precision precision) {
  ShardedGraph start;
  for (const auto& [parameter, shardings, holders, is_embedding] : parameters) {
    const Initial& initial = parameter.initial;
    // A teacher with random weights is a copy of the model's start.
    const std::string key = parameter.name().substr(is_teachers(parameter.name()) ? teacher_prefix.size() : 0);
    const Tensor weight = initial.init_std > 0
                              ? random_normal(start.graph, parameter.shape(), initial.init_std, hash_bytes(key, seed))
                              : fill(start.graph, parameter.shape(), initial.constant);
    if (precision == Precision::mixed && !parameter.frozen) {
      start.graph.output(master_name(parameter.name()), start.set(weight, shardings.optimizer));
    } else {
      start.graph.output(parameter.name(), start.set(weight, shardings.stored));
    }
  }
  return start;
}

ShardedGraph rounded_weights_graph(std::span<const HeldParameter> parameters) {
  ShardedGraph start;
  for (const HeldParameter& entry : parameters) {
    const Tensor master = start.graph.input(master_name(entry.parameter.name()), {DType::f32, entry.parameter.shape()});
    const Sharding& sharding = entry.shardings.optimizer;
    start.graph.output(entry.parameter.name(), start.set(apply_op(Copy(), {start.set(master, sharding)})[0], sharding));
  }
  return start;
}

ShardedGraph initial_state_graph(std::span<const HeldParameter> parameters, const Optimizer& optimizer) {
  ShardedGraph start;
  for (const auto& [parameter, shardings, holders, is_embedding] : parameters) {
    for (const StateSpec& state : optimizer.state(parameter)) {
      start.graph.output(state.name_for(parameter.name()),
                         start.set(fill(start.graph, parameter.shape(), state.initial), shardings.optimizer));
    }
  }
  return start;
}

ShardedGraph update_graph(std::span<const HeldParameter> parameters, BiasUpdate biases, const Optimizer& optimizer,
                          const Mesh& mesh, PipelinePlace place, std::span<const StepSum> sums, Overlap overlap,
                          Precision precision, bool limits_norm, DigitBits bits) {
  ShardedGraph update;
  Graph& graph = update.graph;
  graph.enter({"optimizer"});
  const auto input = [&](const std::string& name, const HeldParameter& like) {
    return update.set(graph.input(name, accumulator_type(like.parameter.shape(), bits.gradients)),
                      like.shardings.optimizer);
  };
  // A rank reduces the gradients that are its own while other stages still compute, and only then meets them.
  std::vector<Tensor> gradients;
  std::vector<Tensor> own;
  for (const HeldParameter& entry : parameters) {
    const bool scatters = overlap != Overlap::off && is_only_scattered(entry.shardings);
    gradients.push_back(scatters ? scatter_into_buffer(update, entry, bits.gradients)
                                 : input(gradient_name(entry.parameter.name()), entry));
    if (entry.holders.size() == 1) own.push_back(gradients.back());
  }
  Tensor squared_norm = squared_norm_of(update, own, bits.gradients);
  std::vector<Tensor> shared;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::vector<int>& holders = parameters[i].holders;
    gradients[i] = sum_over(holders, update, gradients[i], "sharing " + gradient_name(parameters[i].parameter.name()));
    if (holders.size() > 1 && holders.front() == place.rank) shared.push_back(gradients[i]);
  }
  if (!shared.empty()) {
    squared_norm = update.set(squared_norm + squared_norm_of(update, shared, bits.gradients),
                              Sharding::replicated(squared_norm.rank()));
  }

  std::vector<int> all_ranks(place.ranks);
  std::iota(all_ranks.begin(), all_ranks.end(), 0);
  squared_norm = sum_over(all_ranks, update, squared_norm, "the gradient's norm");
  if (bits.gradients > 0) squared_norm = update.set(apply_op(FromDigits(), {squared_norm})[0], {});
  graph.output(std::string(squared_norm_name), squared_norm);
  if (limits_norm) squared_norm = infinite_from_limit(update, squared_norm);
  std::map<std::string, Tensor> made = {{std::string(squared_norm_name), squared_norm}};
  for (const auto& [name, shape, is_held] : sums) {
    std::shared_ptr<const Op> zeros = std::make_shared<Fill>(shape, 0);
    if (bits.metrics > 0) zeros = std::make_shared<ExactSum>(zeros, bits.metrics);
    const Sharding whole = Sharding::replicated(shape.size());
    const Tensor own_sum = is_held ? graph.input(name, accumulator_type(shape, bits.metrics)) : graph.add(zeros, {})[0];
    Tensor total = sum_over(all_ranks, update, update.set(own_sum, whole), "the " + name);
    if (bits.metrics > 0) total = update.set(apply_op(RoundSum(bits.metrics), {total})[0], whole);
    graph.output(total_name(name), made[name] = total);
  }
  if (const auto load = made.find(std::string(expert_load_name)); biases.rate > 0 && load != made.end()) {
    append_graph(update, bias_graph(biases, load->second.shape()), made);
  }
  for (size_t i = 0; i < parameters.size(); ++i) made[gradient_name(parameters[i].parameter.name())] = gradients[i];
  append_graph(update, optimizer_graph(parameters, optimizer, mesh, precision, bits.gradients), made);
  return update;
}

}  // namespace weft
