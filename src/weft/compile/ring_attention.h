// Attention over a sequence that stays split. Up to the backward pass it is one op; then it becomes a manual
// computation in which each rank keeps its queries, and keys and values go round.
#pragma once

#include "weft/ops/attention.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

struct RingOp : AttentionOp {
  explicit RingOp(AttentionSettings settings, int64_t zig_zags = 0) : AttentionOp(settings), zig_zags(zig_zags) {}

  /// Unless 0: each query sees all the sample's earlier tokens, and token_order has dealt them into this many equal
  /// parts.
  int64_t zig_zags;
};

/// Attention's inputs and results. The ring is whichever axes split s.
struct RingAttention final : RingOp {
  using RingOp::RingOp;
  std::string_view name() const override { return "ring_attention"; }
  Signature signature() const override { return {"bskgd,bskd,bskd,#bs,#bs,#bs,#bs->bskgd,bkgs", "d"}; }
  void differentiate(Backward& backward) const override;
};

/// Writes out every ring, forward and backward, of a graph whose reshards are explicit.
ShardedGraph unroll_rings(const ShardedGraph& block, const Mesh& mesh);

}  // namespace weft
