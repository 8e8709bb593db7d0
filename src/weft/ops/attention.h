// Causal attention. Dimensions: b batch, s seq, k KV heads, g query heads that share one, d head size, t cache length.
#pragma once

#include "weft/ops/dropout.h"

namespace weft {

struct AttentionOp : EinsumOp {
  AttentionOp(float scale, DropoutMask dropout) : scale(scale), dropout(dropout) {}
  bool drops() const { return dropout.probability > 0; }

  /// Multiplies the scores before the softmax.
  float scale;
  /// Applies to the probabilities, by their global index in [k, g, s, s]. If on, the samples' keys are a last input.
  DropoutMask dropout;
};

/// (q, k, v[, keys]) -> (out, log-sum-exp of each query's scaled scores)
struct Attention final : AttentionOp {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention"; }
  Signature signature() const override {
    return {drops() ? "bskgd,bskd,bskd,#b->bskgd,bkgs" : "bskgd,bskd,bskd->bskgd,bkgs", "sd"};
  }
  void differentiate(Backward& backward) const override;
  double flops(Types inputs) const override;
};

/// (q, k, v, out, log-sum-exp, dout[, keys]) -> (dq, dk, dv)
struct AttentionGrad final : AttentionOp {
  using AttentionOp::AttentionOp;
  std::string_view name() const override { return "attention_grad"; }
  Signature signature() const override {
    return {drops() ? "bskgd,bskd,bskd,bskgd,bkgs,bskgd,#b->bskgd,bskd,bskd"
                    : "bskgd,bskd,bskd,bskgd,bkgs,bskgd->bskgd,bskd,bskd",
            "sd"};
  }
  double flops(Types inputs) const override;
};

/// (q, k, v, key cache, value cache, positions) -> (out, key cache, value cache)
///
/// Writes k and v into the caches at their positions, then lets each query see the cache up to its own position.
/// The rest of the cache is never read. Positions are below t.
struct CachedAttention final : EinsumOp {
  explicit CachedAttention(float scale) : scale(scale) {}
  std::string_view name() const override { return "cached_attention"; }
  Signature signature() const override { return {"bskgd,bskd,bskd,bktd,bktd,#bs->bskgd,bktd,bktd", "stdg"}; }
  std::optional<size_t> in_place_input(size_t result) const override {
    return result == 0 ? std::nullopt : std::optional(result + 2);
  }

  float scale;
};

/// `keys` is read only if dropout is on.
Tensor attention(Tensor q, Tensor k, Tensor v, float scale, Tensor keys = {}, DropoutMask dropout = {});

}  // namespace weft
