#include "weft/compile/passes/token_exchange.h"

#include <algorithm>
#include <set>

#include "weft/compile/passes/per_rank_op.h"
#include "weft/ops/experts.h"
#include "weft/ops/packing.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/reshard.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {
namespace {

/// Each rank of a group owns some tokens and hosts some experts.
struct TokenTraffic {
  Mesh mesh;
  Axes group;
  /// Of [expert, batch, seq].
  Shape shape;
  Sharding hosted, owned;

  TokenSet between(int owner, int host) const {
    const Box experts = local_box(mesh, hosted, {shape[0]}, host);
    return {local_box(mesh, owned, {shape[1], shape[2]}, owner), experts.origin[0], experts.shape[0]};
  }

  /// What a rank, in one of its two roles, has in common with each rank of its group.
  TokenSets sets(int rank, bool as_owner) const {
    TokenSets all;
    for (const int other : mesh.group_of(rank, group))
      all.push_back(as_owner ? between(rank, other) : between(other, rank));
    return all;
  }
};

class TokenExchanger {
 public:
  TokenExchanger(const ShardedGraph& source, const Mesh& mesh) : source_(source), graph_(source.graph), mesh_(mesh) {
    for (const Node& node : graph_.nodes()) {
      if (node.as<Dispatch>() != nullptr && crosses_experts(producer_of(node.inputs[0]), node.outputs[0]))
        dispatched_.insert(node.inputs[0]);
      if (node.as<Dispatch>() != nullptr &&
          moves_tokens(producer_of(node.inputs[0]), CollectiveKind::all_gather, node.outputs[0])) {
        gathered_.insert(node.inputs[0]);
      }
    }
    // Any other reader needs all the tokens.
    for (const Node& node : graph_.nodes()) {
      if (node.as<Dispatch>() != nullptr) continue;
      for (const ValueId id : node.inputs) gathered_.erase(id);
    }
    for (const Output& output : graph_.outputs()) gathered_.erase(output.value);
  }

  ShardedGraph run() {
    rewrite_sharded(source_, result_,
                    [&](const Node& node, const std::vector<Tensor>& inputs) { return replace(node, inputs); });
    verify_shardings(result_, mesh_);
    return std::move(result_);
  }

 private:
  /// Whether the node is a transfer between ranks that hold different experts of `rows`.
  bool crosses_experts(const Node* node, ValueId rows) const {
    const Collective* step = node == nullptr ? nullptr : node->as<Collective>();
    return step != nullptr && !is_local(step->kind) && clash(step->axes, source_.shardings[rows].dims[0]);
  }

  const Node* producer_of(ValueId id) const {
    const NodeId producer = graph_.value(id).producer;
    return producer == no_node ? nullptr : &graph_.nodes()[producer];
  }

  /// Whether the node moves whole tokens among ranks that hold different experts of `rows`.
  bool moves_tokens(const Node* node, CollectiveKind kind, ValueId rows) const {
    if (!crosses_experts(node, rows)) return false;
    const Collective& step = *node->as<Collective>();
    return step.kind == kind && step.from.dims[2] == step.to.dims[2];
  }

  std::vector<Tensor> replace(const Node& node, std::vector<Tensor> inputs) {
    // The tokens stay where they are until the Dispatch, which has the ids.
    if (gathered_.contains(node.outputs[0])) return inputs;
    const Node* before = node.inputs.empty() ? nullptr : producer_of(node.inputs[0]);
    if (before != nullptr && gathered_.contains(node.inputs[0])) {
      inputs[0] = exchange(*before->as<Collective>(), inputs[0], inputs[1], node.outputs[0]);
    } else if (before != nullptr && before->as<Combine>() != nullptr &&
               moves_tokens(&node, CollectiveKind::reduce_scatter, before->inputs[0])) {
      const ValueId ids = result_.graph.nodes()[result_.graph.value(inputs[0].id).producer].inputs[1];
      return {exchange(*node.as<Collective>(), inputs[0], result_.graph.tensor(ids), before->inputs[0])};
    } else if (dispatched_.contains(node.outputs[0]) ||
               (before != nullptr && before->as<Combine>() != nullptr && crosses_experts(&node, before->inputs[0]))) {
      const auto dense = std::make_shared<Collective>(*node.as<Collective>());
      dense->cause += dense_exchange_note;
      return add_sharded_like(source_, node, result_, dense, inputs);
    }
    return add_sharded_like(source_, node, result_, node.op, inputs);
  }

  Tensor exchange(const Collective& dense, Tensor x, Tensor ids, ValueId rows) {
    const bool from_owners = dense.kind == CollectiveKind::all_gather;
    const Sharding& split = from_owners ? dense.from : dense.to;
    const TokenTraffic traffic{.mesh = mesh_,
                               .group = dense.axes,
                               .shape = graph_.value(rows).type.shape,
                               .hosted = {{source_.shardings[rows].dims[0]}},
                               .owned = {{split.dims[0], split.dims[1]}}};
    const PerRank count([traffic, from_owners](int rank) {
      return std::make_shared<CountTokens>(traffic.sets(rank, from_owners), traffic.sets(rank, !from_owners),
                                           part_count(traffic.group));
    });
    const PerRank pack([traffic, from_owners](int rank) {
      return std::make_shared<PackTokens>(traffic.sets(rank, from_owners), part_count(traffic.group),
                                          traffic.between(0, 0).tokens.size());
    });
    const PerRank unpack([traffic, from_owners](int rank) {
      return std::make_shared<UnpackTokens>(traffic.sets(rank, !from_owners),
                                            Shape{traffic.shape[1], traffic.shape[2]});
    });

    const Sharding by_sender{{dense.axes, {}, {}, split.dims[2]}}, by_receiver{{{}, dense.axes, {}, split.dims[2]}};
    const Tensor counts = result_.set(apply_op(count, {ids})[0], {{dense.axes, {}, {}}});
    const Tensor slots = result_.set(apply_op(pack, {x, ids})[0], by_sender);
    RaggedAllToAll all_to_all(by_sender, {CollectiveKind::all_to_all, dense.axes, by_receiver},
                              dense.cause + " (at most: only routed tokens travel)");
    all_to_all.experts_per_token = ids.shape().back();
    const Tensor arrived = result_.set(apply_op(all_to_all, {slots, counts})[0], by_receiver);
    return result_.set(apply_op(unpack, {arrived, ids})[0], dense.to);
  }

  const ShardedGraph& source_;
  const Graph& graph_;
  const Mesh& mesh_;
  /// Results of all-gathers that only Dispatches read.
  std::set<ValueId> gathered_;
  /// Results of any transfer between the experts' ranks that a Dispatch reads.
  std::set<ValueId> dispatched_;
  ShardedGraph result_;
};

}  // namespace

ShardedGraph send_only_routed_tokens(ShardedGraph source, const Mesh& mesh) {
  const auto splits_experts = [&](const Node& node) {
    return node.as<Dispatch>() != nullptr && !source.shardings[node.outputs[0]].dims[0].empty();
  };
  if (std::ranges::none_of(source.graph.nodes(), splits_experts)) return source;
  return TokenExchanger(source, mesh).run();
}

}  // namespace weft
