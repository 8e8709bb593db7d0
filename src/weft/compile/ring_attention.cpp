#include "weft/compile/ring_attention.h"

#include <algorithm>

#include "weft/compile/per_rank_op.h"
#include "weft/ops/elementwise.h"
#include "weft/sharding/manual.h"
#include "weft/sharding/sharded_rewrite.h"

namespace weft {
namespace {

struct RingAttentionGrad final : RingOp {
  using RingOp::RingOp;
  std::string_view name() const override { return "ring_attention_grad"; }
  Signature signature() const override {
    return {"bskgd,bskd,bskd,#bs,#bs,#bs,#bs,bskgd,bkgs,bskgd->bskgd,bskd,bskd", "d"};
  }
};

std::vector<int> indices_of(const Axes& axes) {
  std::vector<int> indices;
  for (const AxisRef& axis : axes) indices.push_back(axis.axis);
  return indices;
}

/// The body of one ring op. Every shift comes before the kernel that it can hide behind.
class Ring {
 public:
  Ring(const ShardedGraph& source, const Node& node, std::vector<Tensor> inputs, ShardedGraph& target, const Mesh& mesh)
      : source_(source),
        node_(node),
        op_(*node.as<RingOp>()),
        mesh_(mesh),
        target_(target),
        axes_(source.shardings[node.inputs[attention_input::q]].dims[1]),
        body_(mesh, indices_of(axes_)),
        own_(std::move(inputs)) {
    for (size_t i = 0; i < own_.size(); ++i) {
      const Sharding& sharding = source.shardings[node.inputs[i]];
      own_[i] = target_.set(body_.enter_padded(own_[i], manual_dims(sharding)), inside(sharding));
    }
  }

  std::vector<Tensor> forward() {
    std::vector<Tensor> results;
    std::vector<Tensor> next = own_;
    for (int64_t round = 0; round < size(); ++round) {
      std::vector<Tensor> inputs = next;
      if (round + 1 < size()) next = with_keys_passed_on(next);
      inputs.insert(inputs.end(), results.begin(), results.end());
      results = round == 0 ? run(step<Attention>(round), inputs) : run(step<AttentionResumed>(round), inputs);
    }
    return leave(results);
  }

  /// The sums of dk and dv follow their keys round the ring. A rank's own keys come last, while those sums travel home.
  std::vector<Tensor> backward() {
    std::vector<Tensor> sums;
    std::vector<Tensor> next = with_keys_passed_on(own_);
    for (int64_t round = 1; round <= size(); ++round) {
      const std::vector<Tensor> inputs = round < size() ? next : own_;
      if (round + 1 < size()) next = with_keys_passed_on(next);
      for (size_t i = attention_input::k; i < sums.size(); ++i) sums[i] = pass_on(sums[i]);
      std::vector<Tensor> terms = run(step<AttentionGrad>(round), inputs);
      for (size_t i = 0; i < sums.size(); ++i) terms[i] = like(sums[i], add(terms[i], sums[i]));
      sums = terms;
    }
    return leave(sums);
  }

 private:
  int64_t size() const { return part_count(axes_); }

  /// The ring's axes split the sequence and nothing else.
  std::vector<Axes> manual_dims(const Sharding& sharding) const {
    std::vector<Axes> dims = sharding.dims;
    std::ranges::replace_if(
        dims, [&](const Axes& dim) { return dim != axes_; }, Axes{});
    return dims;
  }
  Sharding inside(Sharding sharding) const {
    std::ranges::replace(sharding.dims, axes_, Axes{});
    return sharding;
  }

  Tensor like(Tensor model, Tensor value) { return target_.set(value, target_.of(model)); }
  Tensor pass_on(Tensor value) { return like(value, body_.shift(value, axes_, 1)); }

  std::vector<Tensor> with_keys_passed_on(std::vector<Tensor> inputs) {
    for (const size_t i : {attention_input::k, attention_input::v, attention_input::key_ordinals}) {
      inputs[i] = pass_on(inputs[i]);
    }
    return inputs;
  }

  /// The op for the keys of the rank that is `round` places back. A rank further back has the earlier front run and the
  /// later back run.
  template <typename OpType>
  std::shared_ptr<const Op> step(int64_t round) const {
    const auto knowing = [settings = op_.settings](KnownMask known) {
      auto op = std::make_shared<OpType>(settings);
      op->settings.known = known;
      return op;
    };
    if (op_.zig_zags != size()) return knowing(KnownMask::none);
    if (round % size() == 0) return knowing(KnownMask::causal);
    return std::make_shared<PerRank>([knowing, round, mesh = mesh_, axes = axes_](int rank) {
      return knowing(mesh.part_of(rank, axes) >= round ? KnownMask::early_keys : KnownMask::late_queries);
    });
  }

  std::vector<Tensor> run(const std::shared_ptr<const Op>& op, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> results = inputs[0].graph->add(op, inputs);
    for (size_t i = 0; i < results.size(); ++i) target_.set(results[i], inside(source_.shardings[node_.outputs[i]]));
    return results;
  }

  std::vector<Tensor> leave(std::vector<Tensor> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const Sharding& sharding = source_.shardings[node_.outputs[i]];
      const Shape& shape = source_.graph.value(node_.outputs[i]).type.shape;
      results[i] = target_.set(body_.exit_padded(results[i], manual_dims(sharding), shape), sharding);
    }
    return results;
  }

  const ShardedGraph& source_;
  const Node& node_;
  const RingOp& op_;
  const Mesh& mesh_;
  ShardedGraph& target_;
  Axes axes_;
  ManualComputation body_;
  /// The op's inputs, inside the body.
  std::vector<Tensor> own_;
};

}  // namespace

void RingAttention::differentiate(Backward& backward) const {
  differentiate_by(std::make_shared<RingAttentionGrad>(settings, zig_zags), backward);
}

ShardedGraph unroll_rings(const ShardedGraph& block, const Mesh& mesh) {
  ShardedGraph result;
  rewrite_sharded(block, result, [&](const Node& node, const std::vector<Tensor>& inputs) {
    if (node.as<RingAttention>() != nullptr) return Ring(block, node, inputs, result, mesh).forward();
    if (node.as<RingAttentionGrad>() != nullptr) return Ring(block, node, inputs, result, mesh).backward();
    return std::vector<Tensor>();
  });
  return result;
}

}  // namespace weft
