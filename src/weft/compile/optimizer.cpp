#include "weft/compile/optimizer.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "weft/base/hash.h"
#include "weft/compile/backward.h"
#include "weft/compile/stage_ops.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/fill.h"
#include "weft/ops/reduce.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// A weight's sum of squares is partial over the axes that split it, so each element counts once. Sums that are
/// partial alike are added first, and then share one all-reduce.
Tensor squared_norm_of(ShardedGraph& update, std::span<const Tensor> gradients) {
  const auto scalar = [&](Tensor tensor) { return update.set(tensor, {}); };
  std::map<Axes, Tensor> sums;
  for (const Tensor& gradient : gradients) {
    Axes split;
    for (const Axes& axes : update.of(gradient).dims) split.insert(split.end(), axes.begin(), axes.end());
    std::ranges::sort(split);
    const Tensor squares = scalar(sum_squares(gradient));
    if (const auto [sum, is_first] = sums.emplace(split, squares); !is_first)
      sum->second = scalar(sum->second + squares);
  }
  if (sums.empty()) return scalar(fill(update.graph, {}, 0));
  Tensor total;
  for (const auto& [split, sum] : sums) total = total.graph == nullptr ? sum : scalar(total + sum);
  return scalar(apply_op(Reshard({}, {}, "the gradient's norm"), {total})[0]);
}

/// Whether one reduce-scatter takes a gradient from its accumulator to the optimizer.
bool is_only_scattered(const ParameterShardings& shardings) {
  const Axes splitting = splitting_axes(shardings.optimizer);
  const Axes& partial = shardings.gradient.partial;
  return !partial.empty() && std::ranges::all_of(partial, [&](const AxisRef& axis) { return clash(axis, splitting); });
}

/// With a buffer of its own to go into, that reduce-scatter can start while the backward pass still runs.
Tensor scatter_into_buffer(ShardedGraph& update, const HeldParameter& entry) {
  const std::string name = gradient_name(entry.parameter.name());
  const Sharding &whole = entry.shardings.gradient, &split = entry.shardings.optimizer;
  const Tensor gradient = update.set(update.graph.input(name, {DType::f32, entry.parameter.shape()}), whole);
  const Tensor reduced = update.set(apply_op(Reshard(whole, split, "reading " + name), {gradient})[0], split);
  update.graph.output("reduced." + name, reduced);
  return reduced;
}

Tensor sum_over(const std::vector<int>& ranks, ShardedGraph& update, Tensor value, const std::string& cause) {
  if (ranks.size() == 1) return value;
  const Sharding sharding = update.of(value);
  return update.set(apply_op(StageSum(ranks, cause), {value})[0], sharding);
}

/// Each rank rounds its own part, so that the parts travel as bf16.
void round_into_weight(ShardedGraph& block, const HeldParameter& entry, Tensor master) {
  block.graph.output(entry.parameter.name(), block.set(apply_op(Copy(), {master})[0], entry.shardings.optimizer));
}

}  // namespace

std::string total_name(std::string_view sum) { return "total." + std::string(sum); }

std::array<std::string, 2> moment_names(const std::string& weight) {
  return {"first_moment." + weight, "second_moment." + weight};
}

ShardedGraph random_weights_graph(std::span<const HeldParameter> parameters, uint64_t seed, Precision precision) {
  ShardedGraph start;
  for (const auto& [parameter, shardings, holders, is_embedding] : parameters) {
    const Initial& initial = parameter.initial;
    const Tensor weight = initial.deviation > 0 ? random_normal(start.graph, parameter.shape(), initial.deviation,
                                                                hash_bytes(parameter.name(), seed))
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
    round_into_weight(start, entry, start.set(master, entry.shardings.optimizer));
  }
  return start;
}

ShardedGraph zero_moments_graph(std::span<const HeldParameter> parameters) {
  ShardedGraph start;
  for (const auto& [parameter, shardings, holders, is_embedding] : parameters) {
    for (const std::string& name : moment_names(parameter.name())) {
      start.graph.output(name, start.set(fill(start.graph, parameter.shape(), 0), shardings.optimizer));
    }
  }
  return start;
}

ShardedGraph update_graph(std::span<const HeldParameter> parameters, const AdamWSettings& settings, PipelinePlace place,
                          std::span<const StepSum> sums, Overlap overlap, Precision precision) {
  ShardedGraph update;
  Graph& graph = update.graph;
  graph.enter({"optimizer"});
  const auto input = [&](const std::string& name, const HeldParameter& like) {
    return update.set(graph.input(name, {DType::f32, like.parameter.shape()}), like.shardings.optimizer);
  };
  const auto step_input = [&](std::string_view name) {
    return update.set(graph.input(std::string(name), {DType::f32, {3}}), Sharding::replicated(1));
  };
  const Tensor usual_step = step_input(adamw_step_name);
  const bool has_embeddings = std::ranges::any_of(parameters, &HeldParameter::is_embedding);
  const Tensor embedding_step = has_embeddings ? step_input(embedding_step_name) : usual_step;

  // A rank reduces the gradients that are its own while other stages still compute, and only then meets them.
  std::vector<Tensor> gradients;
  std::vector<Tensor> own;
  for (const HeldParameter& entry : parameters) {
    const bool scatters = overlap != Overlap::off && is_only_scattered(entry.shardings);
    gradients.push_back(scatters ? scatter_into_buffer(update, entry)
                                 : input(gradient_name(entry.parameter.name()), entry));
    if (entry.holders.size() == 1) own.push_back(gradients.back());
  }
  Tensor squared_norm = squared_norm_of(update, own);
  std::vector<Tensor> shared;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::vector<int>& holders = parameters[i].holders;
    gradients[i] = sum_over(holders, update, gradients[i], "sharing " + gradient_name(parameters[i].parameter.name()));
    if (holders.size() > 1 && holders.front() == place.rank) shared.push_back(gradients[i]);
  }
  if (!shared.empty()) squared_norm = update.set(squared_norm + squared_norm_of(update, shared), {});

  std::vector<int> all_ranks(place.ranks);
  std::iota(all_ranks.begin(), all_ranks.end(), 0);
  squared_norm = sum_over(all_ranks, update, squared_norm, "the gradient's norm");
  graph.output(std::string(squared_norm_name), squared_norm);
  for (const auto& [name, shape, is_held] : sums) {
    const Tensor own_sum = is_held ? graph.input(name, {DType::f32, shape}) : fill(graph, shape, 0);
    update.set(own_sum, Sharding::replicated(shape.size()));
    graph.output(total_name(name), sum_over(all_ranks, update, own_sum, "the " + name));
  }

  for (size_t i = 0; i < parameters.size(); ++i) {
    const HeldParameter& entry = parameters[i];
    const auto [first, second] = moment_names(entry.parameter.name());
    const std::string& weight = entry.parameter.name();
    const std::array names = {precision == Precision::mixed ? master_name(weight) : weight, first, second};
    const Tensor step = entry.is_embedding ? embedding_step : usual_step;
    AdamW op(settings);
    if (!entry.parameter.decays) op.settings.weight_decay = 0;
    const std::vector<Tensor> updated = apply_op(
        op, {input(names[0], entry), input(first, entry), input(second, entry), gradients[i], step, squared_norm});
    for (size_t j = 0; j < names.size(); ++j) graph.output(names[j], update.set(updated[j], entry.shardings.optimizer));
    if (precision == Precision::mixed) round_into_weight(update, entry, updated[0]);
  }
  return update;
}

}  // namespace weft
