#include "weft/sharding/op_sharding.h"

#include <limits>

#include "weft/sharding/axes.h"
#include "weft/sharding/factor_search.h"
#include "weft/sharding/reshard_plan.h"

namespace weft {
namespace {

Traffic traffic_between(const Mesh& mesh, const ShardedTensor& tensor, const Sharding& from, const Sharding& to) {
  if (tensor.type.routed > 0)
    return {.pinned_bytes = from.dims == to.dims ? 0 : std::numeric_limits<double>::infinity()};
  const auto bytes = static_cast<double>(reshard_bytes(mesh, tensor.type, from, to));
  return tensor.pinned ? Traffic{.pinned_bytes = bytes} : Traffic{.bytes = bytes};
}

Traffic result_traffic(const Mesh& mesh, const ShardedTensor& wanted, Sharding made) {
  if (!wanted.pinned) return traffic_between(mesh, wanted, made, wanted.sharding);
  // A weight's gradient is summed over the other axes once a step, whatever this op does.
  const Axes splitting = splitting_axes(wanted.sharding);
  std::erase_if(made.partial, [&](const AxisRef& axis) { return !clash(axis, splitting); });
  return traffic_between(mesh, wanted, made, wanted.sharding.reduced());
}

}  // namespace

OpSharding choose_op_sharding(const Mesh& mesh, const FactorRule& rule, std::span<const ShardedTensor> operands,
                              std::span<const ShardedTensor> results, std::span<const int> kept_whole) {
  std::vector<Projection> tensors;
  for (const auto& side : {operands, results}) {
    for (const ShardedTensor& tensor : side) {
      tensors.push_back(project(rule, factors_of_tensor(rule, tensors.size()), tensor.sharding.dims));
    }
  }
  const TrafficOf traffic_of = [&](size_t tensor, const Sharding& sharding) {
    if (tensor >= operands.size()) return result_traffic(mesh, results[tensor - operands.size()], sharding);
    return traffic_between(mesh, operands[tensor], operands[tensor].sharding, sharding);
  };
  FactorAxes axes = cheapest_factor_axes(mesh, rule, tensors, traffic_of);
  if (!kept_whole.empty()) axes = with_whole_factors(rule, std::move(axes), kept_whole, traffic_of);
  OpSharding chosen;
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    (tensor < operands.size() ? chosen.operands : chosen.results).push_back(sharding_under(rule, axes, tensor).value());
  }
  return chosen;
}

}  // namespace weft
