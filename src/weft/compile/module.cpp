#include "weft/compile/module.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/compile/overlap/reorder.h"
#include "weft/compile/passes/exact.h"
#include "weft/compile/passes/offload.h"
#include "weft/compile/passes/precision.h"
#include "weft/compile/passes/rings.h"
#include "weft/compile/passes/storage.h"
#include "weft/compile/passes/token_exchange.h"
#include "weft/sharding/lower_reshards.h"

namespace weft {

std::span<const LoweringPass> lowering_passes() {
  static constexpr LoweringPass passes[] = {
      {"unroll-rings",
       [](ShardedGraph graph, const Module& module) { return unroll_rings(std::move(graph), module.mesh()); }},
      {"lower-reshards",
       [](ShardedGraph graph, const Module& module) {
         const ShardedGraph source = std::move(graph);
         return lower_reshards(source, module.mesh(), [&](const std::string& name) -> const Sharding& {
           return module.buffers().at(name).sharding;
         });
       }},
      {"route-tokens",
       [](ShardedGraph graph, const Module& module) {
         // Its rounds would cut a sample's rows where the layout has them.
         return module.options().exact ? std::move(graph) : send_only_routed_tokens(std::move(graph), module.mesh());
       }},
      {"overlap",
       [](ShardedGraph graph, const Module& module) {
         if (module.options().overlap == Overlap::off) return graph;
         // Samples are replaced whenever another micro-batch takes its turn.
         const auto is_steady = [&](const std::string& name) {
           return module.buffers().at(name).kind != BufferKind::other;
         };
         return reorder_for_overlap(std::move(graph), module.mesh(), is_steady);
       }},
      {"cast",
       [](ShardedGraph graph, const Module& module) {
         if (module.options().precision == Precision::fp32) return graph;
         graph = in_mixed_precision(std::move(graph), [&](const std::string& name) { return module.used_type(name); });
         if (module.options().exact) check_exact_messages(graph.graph);
         return graph;
       }},
      {"narrow-storage",
       [](ShardedGraph graph, const Module& module) {
         return module.narrowed().empty() ? std::move(graph) : with_narrow_storage(graph, module.narrowed());
       }},
      {"offload", with_host_copies},
  };
  return passes;
}

void Module::declare_frozen(std::span<const Parameter> weights) {
  for (const Parameter& weight : weights) {
    declare(weight.name(), {{weight.is_buffer ? DType::f32 : factor_type_of(options_.precision), weight.shape()},
                            Sharding::replicated(weight.shape().size()),
                            BufferKind::weight});
  }
}

void Module::declare(const std::string& name, Buffer buffer, std::optional<DType> held_as) {
  if (held_as && held_as != buffer.type.dtype)
    buffer.used_as = std::exchange(buffer.type.dtype, narrowed_[name] = *held_as);
  if (!buffers_.emplace(name, std::move(buffer)).second) fail("buffer {} is declared twice", name);
}

void Module::add_graph(const std::string& name, const ShardedGraph& sharded) {
  const auto use = [&](const std::string& buffer, ValueId id, const Sharding& sharding) {
    const TensorType& type = sharded.graph.value(id).type;
    const TensorType& declared = buffers_.emplace(buffer, Buffer{type, sharding}).first->second.type;
    if (declared.shape != type.shape)
      fail("{} takes {} as {}, but it is {}", name, buffer, to_string(type), to_string(declared));
  };
  for (const ValueId id : sharded.graph.inputs()) use(sharded.graph.value(id).name, id, sharded.shardings[id]);
  for (const Output& output : sharded.graph.outputs()) {
    const Sharding& sharding = sharded.shardings[output.value];
    use(output.name, output.value, output.accumulates ? sharding : sharding.reduced());
  }
  ShardedGraph& lowered = graphs_[name] = sharded;
  for (const LoweringPass& pass : lowering_passes()) {
    lowered = pass.run(std::move(lowered), *this);
    if (options_.after_pass) options_.after_pass(pass.name, name, lowered);
  }
}

}  // namespace weft
