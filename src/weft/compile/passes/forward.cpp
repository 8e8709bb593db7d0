#include "weft/compile/passes/forward.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "weft/compile/passes/context.h"
#include "weft/compile/passes/exact.h"
#include "weft/compile/passes/needed_tokens.h"
#include "weft/compile/passes/precision.h"
#include "weft/graph/rewrite.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

Graph with_branches(Graph graph, const std::string& prefix) {
  const std::optional<ValueId> key_ordinals = find_input(graph, fmt::format("{}.{}", prefix, key_ordinals_name));
  if (!key_ordinals) return graph;
  Graph result;
  rewrite(graph, result, [&](const Node& node, const std::vector<Tensor>& inputs) {
    const auto* mixer = node.as<SequenceMixer>();
    return mixer == nullptr ? std::vector<Tensor>() : mixer->with_branches(inputs, result.tensor(*key_ordinals));
  });
  return result;
}

}  // namespace

ShardedForward shard_forward(const Model& model, const Objective& objective, const Layout& layout,
                             const BatchSpec& spec, Quantization quantization, const MixerForms& forms) {
  Graph graph;
  Batch batch(graph, spec);
  objective(batch, model);
  std::vector<Parameter> parameters = batch.builder().parameters();
  std::ranges::move(teacher_parameters(model), std::back_inserter(parameters));
  // Adapters and routers keep bf16.
  std::set<std::string> projections;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_projection && !parameter.is_adapter) projections.insert(parameter.name());
  }
  if (quantization != Quantization::none) graph = with_quantized_matmuls(graph, projections, quantization);
  graph = with_needed_tokens(graph, spec.name + ".tokens");
  const LayoutOptions& options = layout.options();
  graph = forms ? forms(graph)
                : with_context_forms(with_branches(std::move(graph), spec.name),
                                     {options.cp, options.cp_mode, spec.whole_samples}, options.exact);
  if (options.exact) graph = fully_expanded(std::move(graph));
  ShardedForward forward{
      shard_and_expand(std::move(graph), layout.mesh(), [&](const Graph& now) { return layout.annotate(now); })};
  for (const Parameter& parameter : parameters) {
    forward.weights.insert(parameter.name());
    if (!parameter.frozen) forward.trained.insert(parameter.name());
  }
  return forward;
}

}  // namespace weft
