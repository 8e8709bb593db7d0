#include "weft/compile/passes/exact.h"

#include <algorithm>
#include <map>

#include "weft/base/binned.h"
#include "weft/base/error.h"
#include "weft/compile/passes/exact_ops.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/ops/attention.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/reduce.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {
namespace {

size_t sample_dim(const TensorType& type) { return type.routed > 0 ? 1 : 0; }

[[noreturn]] void refuse_inexact(const std::string& what) {
  refuse("--exact: {}, which would then depend on the micro-batch; drop --exact, or {}", what,
         what.find("trainable_tokens") != std::string::npos ? "give --lora-tokens none"
         : what.find(".lora_") != std::string::npos         ? "train plain LoRA adapters"
                                                            : "leave that weight frozen with --lora");
}

/// For each node that sums over samples, which of its inputs have them. Empty for the others.
std::vector<std::vector<bool>> find_sample_sums(const Graph& graph) {
  std::vector<bool> has_samples(graph.values().size());
  for (const ValueId id : graph.inputs()) {
    const DimNames& dims = graph.value(id).dim_names;
    has_samples[id] = !dims.empty() && dims[0] == "batch";
  }
  std::vector<std::vector<bool>> sums;
  for (const Node& node : graph.nodes()) {
    std::vector<bool>& by_sample = sums.emplace_back();
    const size_t first =
        std::ranges::find_if(node.inputs, [&](ValueId id) { return has_samples[id]; }) - node.inputs.begin();
    if (first == node.inputs.size()) continue;
    const FactorRule rule = graph.rule(node);
    const auto factors_at_samples = [&](const TensorFactors& dims, ValueId id) {
      return dims.empty() ? DimFactors() : dims[sample_dim(graph.value(id).type)];
    };
    const DimFactors samples = factors_at_samples(rule.operands[first], node.inputs[first]);
    const auto keeps_samples = [&](size_t result) {
      const Shape &from = graph.value(node.inputs[first]).type.shape,
                  &to = graph.value(node.outputs[result]).type.shape;
      if (node.op->is_view()) return !to.empty() && to[0] == from[0];
      return factors_at_samples(rule.results[result], node.outputs[result]) == samples;
    };
    if (node.outputs.size() == 1 && !keeps_samples(0) && !node.op->is_view() &&
        rule.factors[samples.at(0)].kind == FactorKind::reduction) {
      for (size_t i = 0; i < node.inputs.size(); ++i)
        by_sample.push_back(factors_at_samples(rule.operands[i], node.inputs[i]) == samples);
      continue;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!keeps_samples(i))
        refuse_inexact(fmt::format("{} in {} mixes samples in a result", node.op->name(), node.place.scope));
      has_samples[node.outputs[i]] = true;
    }
  }
  return sums;
}

}  // namespace

Graph fully_expanded(Graph graph) {
  for (bool changed = true; std::exchange(changed, false);) {
    const Graph source = std::exchange(graph, {});
    rewrite(source, graph, [&](const Node& node, const std::vector<Tensor>& inputs) {
      std::vector<Tensor> results = node.op->expand(inputs);
      changed |= !results.empty();
      return results;
    });
  }
  // The stored logits take their names from the targets, whose sequence no layout splits.
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (graph.value(id).dim_names == DimNames{"batch", "", "vocab"})
      graph.label(id, graph.value(id).name, {"batch", "seq", "vocab"});
  }
  return graph;
}

DigitBits digit_bits_for(const Graph& graph, const std::set<std::string>& metrics, int64_t batch) {
  std::map<std::string, int64_t> terms;
  int64_t of_gradients = 1, of_metrics = 1;
  for (const Output& output : graph.outputs()) {
    int64_t& most = metrics.contains(output.name) ? of_metrics : of_gradients;
    most = std::max(most, ++terms[output.name]);
  }
  const int64_t largest_batch =
      ((int64_t{1} << (30 - Binned::least_digit_bits)) - 1) / std::max(of_gradients, of_metrics);
  if (batch > largest_batch) {
    refuse("--exact: its sums would overflow at --batch {}; give at most --batch {}, perhaps with a longer --seq",
           batch, largest_batch);
  }
  return {Binned::digit_bits(batch * of_gradients), Binned::digit_bits(batch * of_metrics)};
}

ShardedGraph with_exact_sums(const ShardedGraph& source, const std::set<std::string>& metrics, DigitBits bits) {
  const Graph& graph = source.graph;
  const std::vector<std::vector<bool>> sample_sums = find_sample_sums(graph);
  const std::vector<bool> live = live_nodes(graph);
  std::map<ValueId, int> accumulated;
  for (const Output& output : graph.outputs()) {
    if (!output.accumulates) continue;
    const NodeId producer = graph.value(output.value).producer;
    if (producer == no_node || sample_sums[producer].empty())
      refuse_inexact(fmt::format("{} is more than a sum over samples", output.name));
    accumulated[output.value] = metrics.contains(output.name) ? bits.metrics : bits.gradients;
  }

  // No rewrite can do this, since the accumulated values change their type.
  ShardedGraph result;
  std::vector<Tensor> copies(graph.values().size());
  for (const ValueId id : graph.inputs()) {
    const Value& value = graph.value(id);
    copies[id] = result.set(result.graph.input(value.name, value.type, value.dim_names), source.shardings[id]);
  }
  for (size_t index = 0; index < live.size(); ++index) {
    if (!live[index]) continue;
    const Node& node = graph.nodes()[index];
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) {
      const NodeId producer = graph.value(id).producer;
      if (!accumulated.empty() && producer != no_node && !sample_sums[producer].empty())
        refuse_inexact(fmt::format("{} in {} reads a sum over samples", node.op->name(), node.place.scope));
      inputs.push_back(copies[id]);
    }
    result.graph.enter(node.place);
    const auto add = [&](std::shared_ptr<const Op> op) {
      return add_sharded_like(source, node, result, std::move(op), inputs);
    };
    if (const auto sum = accumulated.find(node.outputs[0]); sum != accumulated.end()) {
      inputs = add(std::make_shared<ExactSum>(node.op, sum->second, sample_sums[index]));
    } else if (node.as<Combine>() != nullptr) {
      const int digit_bits = Binned::digit_bits(inputs[1].shape().back());
      inputs = add(std::make_shared<ExactSum>(node.op, digit_bits));
      inputs = add(std::make_shared<RoundSum>(digit_bits, true));
    } else {
      inputs = add(node.op);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& value = graph.value(node.outputs[i]);
      result.graph.label((copies[node.outputs[i]] = inputs[i]).id, value.name, value.dim_names);
    }
  }
  for (const Output& output : graph.outputs()) {
    const NodeId producer = graph.value(output.value).producer;
    const bool is_total = !output.accumulates && producer != no_node && !sample_sums[producer].empty() &&
                          graph.nodes()[producer].as<Sum>() != nullptr && graph.value(output.value).type.shape.empty();
    if (is_total) {
      const Tensor terms = copies[graph.nodes()[producer].inputs[0]];
      result.graph.enter(graph.nodes()[producer].place);
      result.graph.output(output, result.set(sum(terms, 1, terms.rank() - 1), Sharding::replicated(1)));
    } else {
      result.graph.output(output, copies[output.value]);
    }
  }
  return result;
}

ShardedGraph with_pinned_types(const ShardedGraph& source, const BufferType& buffer_type) {
  Graph typed = source.graph;
  assign_mixed_types(typed, buffer_type);
  const auto type_of = [&](ValueId id) { return typed.value(id).type.dtype; };
  ShardedGraph result;
  rewrite_sharded(source, result, [&](const Node& node, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> results = add_sharded_like(source, node, result, node.op, inputs);
    if (std::ranges::count(node.inputs, DType::bf16, type_of) == 0) return results;
    for (size_t i = 0; i < results.size(); ++i) {
      if (type_of(node.outputs[i]) == DType::f32 && node.op->traits().result(i) != TypeRule::f32)
        results[i] = result.set(apply_op(KeepF32(), {results[i]})[0], source.shardings[node.outputs[i]]);
    }
    return results;
  });
  return result;
}

bool splits_exactly(const Node& node, const FactorRule& rule, int factor) {
  const auto runs_over = [&](size_t input, size_t dim) { return rule.operands[input].at(dim) == DimFactors{factor}; };
  // A query's tile decides which keys it takes together.
  if (node.as<AttentionOp>() != nullptr && runs_over(attention_input::q, 1)) return false;
  if (rule.factors[factor].kind != FactorKind::reduction) return true;
  // Digits are whole numbers. In a lookup, and in the gradient of a routing weight, all ranks but one add a zero.
  if (node.as<Embedding>() != nullptr || node.as<SquareDigits>() != nullptr) return true;
  if (node.as<RoutedGatedGrad>() != nullptr) return runs_over(0, 0);
  const auto* sum = node.as<ExactSum>();
  if (sum == nullptr) return false;
  if (sum->by_sample.empty()) return runs_over(0, 0);
  const size_t input = std::ranges::find(sum->by_sample, true) - sum->by_sample.begin();
  return runs_over(input, dynamic_cast<const GroupedWeightGrad*>(sum->terms.get()) != nullptr ? 1 : 0);
}

void check_exact_messages(const Graph& stage) {
  for (const Node& node : stage.nodes()) {
    const NodeId producer = node.as<Send>() != nullptr ? stage.value(node.inputs[0]).producer : no_node;
    if (producer != no_node && stage.nodes()[producer].as<Copy>() != nullptr) {
      refuse("--exact: stages send only bf16, which would round {}; give --pp 1, or --precision fp32",
             node.op->attributes());
    }
  }
}

}  // namespace weft
