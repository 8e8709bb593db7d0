#include "weft/plan/layer_kinds.h"

#include <algorithm>
#include <map>

#include "weft/ops/attention.h"

namespace weft {
namespace {

struct LayerSignature {
  double flops = 0;
  size_t input_bytes = 0;
  std::vector<int64_t> windows;

  auto operator<=>(const LayerSignature&) const = default;
};

bool can_leave_layers_out(const Model& model, int64_t seq) {
  Graph graph;
  ModelBuilder builder(graph, "", 1, seq, true);
  builder.keep_layers({});
  model.forward(builder);
  return std::ranges::none_of(graph.nodes(), [](const Node& node) { return node.place.is_layer; });
}

}  // namespace

LayerKinds find_layer_kinds(const Model& model, int64_t seq) {
  Graph graph;
  ModelBuilder builder(graph, "", 1, seq, true);
  const Tensor hidden = model.forward(builder).hidden;
  LayerKinds kinds{
      .nodes = graph.nodes().size(), .width = hidden.shape().back(), .can_leave_out = can_leave_layers_out(model, seq)};
  std::vector<std::string> scopes;
  std::map<std::string, LayerSignature> signatures;
  for (const Node& node : graph.nodes()) {
    if (!node.place.is_layer) continue;
    if (!signatures.contains(node.place.scope)) scopes.push_back(node.place.scope);
    LayerSignature& signature = signatures[node.place.scope];
    signature.flops += node.op->flops(graph.types(node.inputs));
    for (const ValueId id : node.inputs) {
      if (graph.value(id).producer == no_node) signature.input_bytes += graph.value(id).type.bytes();
    }
    if (const auto* attention = node.as<AttentionOp>()) signature.windows.push_back(attention->settings.window);
  }
  std::map<LayerSignature, size_t> numbers;
  std::vector<std::vector<int64_t>> members;
  for (const std::string& scope : scopes) {
    // Only the whole model has the layers that predict further tokens, so they pass for the one before them.
    if (std::ranges::count(model.mtp_scopes, scope) > 0) {
      kinds.of_layer.push_back(kinds.of_layer.back());
      continue;
    }
    const auto [entry, is_new] = numbers.try_emplace(signatures[scope], numbers.size());
    if (is_new) members.emplace_back();
    members[entry->second].push_back(kinds.layers());
    kinds.of_layer.push_back(entry->second);
  }
  kinds.count = members.size();
  for (const std::vector<int64_t>& layers : members) kinds.samples.push_back(layers[0]);
  const auto commonest = std::ranges::max_element(members, {}, &std::vector<int64_t>::size);
  if (commonest != members.end() && commonest->size() > 1) kinds.samples.push_back((*commonest)[1]);
  std::ranges::sort(kinds.samples);
  return kinds;
}

}  // namespace weft
