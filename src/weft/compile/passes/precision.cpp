#include "weft/compile/passes/precision.h"

#include <algorithm>
#include <map>
#include <optional>

#include "weft/base/error.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/ops/elementwise.h"
#include "weft/sharding/reshard.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {
namespace {

bool keeps_its_type(DType dtype) { return dtype == DType::i32 || dtype == DType::binned; }

bool only_moves(const Node& node) { return node.op->is_view() || node.op->traits().only_moves; }

/// What is only moved or added up on its way to a buffer, or to an op that needs f32, is made in that type.
std::vector<std::optional<DType>> wanted_types(const Graph& graph, const BufferType& buffer_type) {
  std::vector<std::optional<DType>> wanted(graph.values().size());
  for (const Output& output : graph.outputs()) wanted[output.value] = buffer_type(output.name);
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    const OpTraits rules = node.op->traits();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (rules.input(i) == TypeRule::f32) wanted[node.inputs[i]] = DType::f32;
    }
    if (!wanted[node.outputs[0]]) continue;
    const bool adds = node.as<Add>() != nullptr;
    if (adds || only_moves(node)) wanted[node.inputs[0]] = wanted[node.outputs[0]];
    if (adds) wanted[node.inputs[1]] = wanted[node.outputs[0]];
  }
  return wanted;
}

/// The types that follow for a node from those of its inputs.
class NodeTypes {
 public:
  NodeTypes(const Graph& graph, const Node& node) : graph_(graph), node_(node), rules_(node.op->traits()) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (given(i) != DType::bf16) continue;
      usual_ = DType::bf16;
      if (rules_.input(i) == TypeRule::shared) shared_ = DType::bf16;
    }
  }

  DType given(size_t input) const { return graph_.value(node_.inputs[input]).type.dtype; }

  DType needed(size_t input) const {
    if (node_.as<Send>() != nullptr) {
      if (given(input) == DType::i32) fail("{}: under bf16, stages send only floats", node_.op->attributes());
      return DType::bf16;
    }
    if (keeps_its_type(given(input))) return given(input);
    const TypeRule rule = rules_.input(input);
    return rule == TypeRule::f32 ? DType::f32 : rule == TypeRule::shared ? shared_ : given(input);
  }

  DType made(size_t result, std::optional<DType> wanted) const {
    const TensorType& type = graph_.value(node_.outputs[result]).type;
    if (keeps_its_type(type.dtype)) return type.dtype;
    if (node_.as<Receive>() != nullptr) return DType::bf16;
    if (only_moves(node_)) return given(0);
    switch (rules_.result(result)) {
      case TypeRule::half: return DType::bf16;
      case TypeRule::shared: return shared_;
      case TypeRule::shared_or_f32: return wanted == DType::f32 ? DType::f32 : shared_;
      case TypeRule::any: return wanted.value_or(type.shape.empty() ? DType::f32 : usual_);
      default: return DType::f32;
    }
  }

 private:
  const Graph& graph_;
  const Node& node_;
  OpTraits rules_;
  DType usual_ = DType::f32, shared_ = DType::f32;
};

ShardedGraph with_conversions(const ShardedGraph& source, const BufferType& buffer_type) {
  ShardedGraph result;
  Graph& graph = result.graph;
  std::map<ValueId, Tensor> converted;
  const auto as_type = [&](Tensor value, DType dtype) {
    if (value.type().dtype == dtype) return value;
    const auto [copy, is_new] = converted.try_emplace(value.id);
    if (is_new) {
      const Sharding sharding = result.of(value);
      copy->second = result.set(apply_op(Copy(), {value})[0], sharding);
      graph.set_dtype(copy->second.id, dtype);
    }
    return copy->second;
  };
  rewrite_sharded(source, result, [&](const Node& node, std::vector<Tensor> inputs) {
    const NodeTypes types(source.graph, node);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = as_type(inputs[i], types.needed(i));
    std::vector<Tensor> results = add_sharded_like(source, node, result, node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i)
      graph.set_dtype(results[i].id, source.graph.value(node.outputs[i]).type.dtype);
    return results;
  });
  for (const Output& output : graph.release_outputs()) {
    graph.output(output.name, as_type(graph.tensor(output.value), buffer_type(output.name)), output.accumulates);
  }
  return result;
}

}  // namespace

std::string master_name(const std::string& weight) { return "master." + weight; }

Graph with_quantized_matmuls(const Graph& source, const std::set<std::string>& weights, Quantization to) {
  Graph result;
  rewrite(source, result, [&](const Node& node, const std::vector<Tensor>& inputs) {
    const bool applies = node.inputs.size() > 1 &&
                         (node.op->traits().reads_only_targets || weights.contains(source.value(node.inputs[1]).name));
    const std::shared_ptr<const Op> op = applies ? node.op->quantized(to) : nullptr;
    return op ? result.add(op, inputs) : std::vector<Tensor>();
  });
  return result;
}

bool assign_mixed_types(Graph& graph, const BufferType& buffer_type) {
  const std::vector<std::optional<DType>> wanted = wanted_types(graph, buffer_type);
  for (const ValueId id : graph.inputs()) {
    if (!keeps_its_type(graph.value(id).type.dtype)) graph.set_dtype(id, buffer_type(graph.value(id).name));
  }
  bool converts = false;
  for (const Node& node : graph.nodes()) {
    const NodeTypes types(graph, node);
    for (size_t i = 0; i < node.inputs.size(); ++i) converts |= types.given(i) != types.needed(i);
    for (size_t i = 0; i < node.outputs.size(); ++i)
      graph.set_dtype(node.outputs[i], types.made(i, wanted[node.outputs[i]]));
  }
  for (const Output& output : graph.outputs())
    converts |= graph.value(output.value).type.dtype != buffer_type(output.name);
  return converts;
}

ShardedGraph in_mixed_precision(ShardedGraph sharded, const BufferType& buffer_type) {
  if (!assign_mixed_types(sharded.graph, buffer_type)) return sharded;
  return with_conversions(sharded, buffer_type);
}

}  // namespace weft
