#include "weft/models/teacher.h"

#include <algorithm>
#include <iterator>
#include <string>

namespace weft {
namespace {

/// The builder's input that is like one of a builder without a prefix.
Tensor data_input(ModelBuilder& builder, const Value& like) {
  Graph& graph = builder.graph();
  const std::string name = module_of(graph.value(builder.tokens().id).name) + like.name;
  const auto known = std::ranges::find(graph.inputs(), name, [&](ValueId id) { return graph.value(id).name; });
  return known != graph.inputs().end() ? graph.tensor(*known) : builder.input(like.name.substr(1), like.type.dtype);
}

}  // namespace

ModelOutput run_teacher(const Model& model, ModelBuilder& builder) {
  // In a graph of its own first, where it cannot tell that it is not alone.
  Graph own;
  const Shape rows = builder.tokens().shape();
  ModelBuilder alone(own, "", rows[0], rows[1], false);
  alone.context = builder.context;
  const ModelOutput output = model.teacher->forward(alone);

  Graph& graph = builder.graph();
  const std::string prefix(teacher_prefix);
  std::vector<Tensor> copies(own.values().size());
  for (const ValueId id : own.inputs()) {
    const Value& input = own.value(id);
    copies[id] = input.name.starts_with('.') ? data_input(builder, input)
                                             : graph.input(prefix + input.name, input.type, input.dim_names);
  }
  const Place before = graph.place();
  for (const Node& node : own.nodes()) {
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(copies[id]);
    graph.enter({.scope = prefix + node.place.scope, .is_layer = node.place.is_layer});
    for (size_t i = 0; const Tensor& result : graph.add(node.op, inputs)) {
      const Value& value = own.value(node.outputs[i]);
      if (!value.name.empty()) graph.label(result.id, prefix + value.name, value.dim_names);
      copies[node.outputs[i++]] = result;
    }
  }
  graph.enter(before);
  return {copies[output.hidden.id], copies[output.head.id], output.finish_logits};
}

std::vector<Parameter> teacher_parameters(const Model& model) {
  if (!model.teacher) return {};
  std::vector<Parameter> parameters = model.teacher->parameters();
  for (Parameter& parameter : parameters) {
    parameter.stored.name.insert(0, teacher_prefix);
    parameter.frozen = true;
    parameter.router.reset();
    // Frozen projections may be held in fewer bits, which adapters never are.
    parameter.is_projection &= !parameter.is_adapter;
  }
  return parameters;
}

std::vector<Parameter> all_parameters(const Model& model) {
  std::vector<Parameter> parameters = model.parameters();
  std::ranges::move(teacher_parameters(model), std::back_inserter(parameters));
  return parameters;
}

}  // namespace weft
