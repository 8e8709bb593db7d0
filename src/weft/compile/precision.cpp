#include "weft/compile/precision.h"

#include <algorithm>
#include <optional>

#include "weft/compile/stage_ops.h"
#include "weft/ops/attention.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/loss.h"
#include "weft/ops/norm.h"
#include "weft/ops/reshape.h"
#include "weft/ops/routing.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

bool only_moves(const Node& node) {
  return node.op->is_view() || node.as<Collective>() != nullptr || node.as<StageSum>() != nullptr ||
         node.as<Slice>() != nullptr;
}

bool is_statistic(const Node& node, size_t result) {
  if (node.as<LogSumExp>() != nullptr || node.as<ChooseExperts>() != nullptr) return true;
  return result > 0 && (node.as<RmsNorm>() != nullptr || node.as<LayerNorm>() != nullptr ||
                        node.as<Attention>() != nullptr || node.as<AttentionResumed>() != nullptr);
}

}  // namespace

std::string master_name(const std::string& weight) { return "master." + weight; }

void assign_mixed_types(Graph& graph, const std::function<DType(const std::string& buffer)>& buffer_type) {
  // What is only moved or added up on its way into a buffer is made in that buffer's type.
  std::vector<std::optional<DType>> wanted(graph.values().size());
  for (const Output& output : graph.outputs()) wanted[output.value] = buffer_type(output.name);
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (!wanted[node.outputs[0]]) continue;
    const bool adds = node.as<Add>() != nullptr;
    if (adds || only_moves(node)) wanted[node.inputs[0]] = wanted[node.outputs[0]];
    if (adds) wanted[node.inputs[1]] = wanted[node.outputs[0]];
  }

  const auto type_of = [&](ValueId id) { return graph.value(id).type.dtype; };
  for (const ValueId id : graph.inputs()) graph.set_dtype(id, buffer_type(graph.value(id).name));
  for (const Node& node : graph.nodes()) {
    const bool has_bf16 = node.as<Receive>() != nullptr || std::ranges::count(node.inputs, DType::bf16, type_of) > 0;
    for (size_t result = 0; result < node.outputs.size(); ++result) {
      const ValueId id = node.outputs[result];
      if (type_of(id) != DType::f32) continue;
      const DType made = wanted[id].value_or(has_bf16 && !is_statistic(node, result) ? DType::bf16 : DType::f32);
      graph.set_dtype(id, only_moves(node) ? type_of(node.inputs[0]) : made);
    }
  }
}

}  // namespace weft
