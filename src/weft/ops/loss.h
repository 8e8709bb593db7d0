// From logits, or from the head that would make them, to each token's log-probability and to cross-entropy.
//
// The ops give three "scores" for a row: the log-sum-exp (LSE) of its logits, its target's logit, and its peak. Ranks
// that split the vocabulary combine all three by LSE. For that, the target's logit is −inf on the ranks that lack it,
// and the peak is the largest logit times `peak_scale`, at which size an LSE rounds to the maximum.
#pragma once

#include "weft/ops/elementwise.h"

namespace weft {

inline constexpr float peak_scale = 0x1p60F;

/// (x, head, ...), where the logits are x · headᵀ and are made a chunk of rows at a time.
struct HeadOp : EinsumOp {
  enum class Makes : uint8_t { no_gradient, dx, dx_and_dhead };
  struct Settings {
    /// Of the logits and of x's gradient. In the head's own, a target would round the other tokens' small terms away.
    Quantization quantization = {};
    float z_weight = 0;
    Makes makes = Makes::no_gradient;
  };

  explicit HeadOp(Settings settings) : settings(settings) {}
  std::string attributes() const override;
  /// The first results: 0, 1 for dx, or 2 with dhead.
  size_t gradients() const { return static_cast<size_t>(settings.makes); }

  Settings settings;
};

/// (x, head, targets, weights) -> (Σ weight · (LSE − target's logit + z_weight · LSE²), scores). Weights carry both the
/// mask and the division by the step's count of targets. A row without weight has the scores 0.
struct LinearCrossEntropy final : HeadOp {
  explicit LinearCrossEntropy(float z_weight = 0, Quantization quantization = {}) : HeadOp({quantization, z_weight}) {}
  /// fp8 is too coarse for logits.
  std::shared_ptr<const Op> quantized(Quantization to) const override {
    return to == Quantization::int8 ? std::make_shared<LinearCrossEntropy>(settings.z_weight, to) : nullptr;
  }
  std::string_view name() const override { return "linear_cross_entropy"; }
  OpTraits traits() const override {
    return {.input_types = "ss#f", .result_types = "ffff", .reads_only_targets = true};
  }
  Signature signature() const override { return {"Re,ve,#R,R->,R,R,R", "ev"}; }
  void differentiate(Backward& backward) const override;
  std::vector<Tensor> expand(std::span<const Tensor> inputs) const override;
  double flops(Types inputs) const override { return 2 * volume(inputs); }
  bool can_accumulate(size_t result) const override { return result == 0; }
};

/// (x, head, targets, weights, dloss) -> (dx[, dhead], loss, scores). With the forward results as by-products, training
/// makes the logits only once.
struct LinearCrossEntropyGrad final : HeadOp {
  using HeadOp::HeadOp;
  std::string_view name() const override {
    return gradients() == 2 ? "linear_cross_entropy_grad" : "linear_cross_entropy_input_grad";
  }
  OpTraits traits() const override { return {"ss#ff", "pfffff"}; }
  Signature signature() const override {
    return {gradients() == 2 ? "Re,ve,#R,R,->Re,ve,,R,R,R" : "Re,ve,#R,R,->Re,,R,R,R", "ev"};
  }
  double flops(Types inputs) const override { return 2 * static_cast<double>(1 + gradients()) * volume(inputs); }
  bool can_accumulate(size_t result) const override { return result > 0 && result <= gradients(); }
};

/// (x, head, targets, mask) -> scores. Where the mask is 0, so are they.
struct LinearScores final : HeadOp {
  explicit LinearScores(Quantization quantization = {}) : HeadOp({quantization}) {}
  std::shared_ptr<const Op> quantized(Quantization to) const override {
    return to == Quantization::int8 ? std::make_shared<LinearScores>(to) : nullptr;
  }
  std::string_view name() const override { return "linear_scores"; }
  OpTraits traits() const override {
    return {.input_types = "ss#f", .result_types = "fff", .reads_only_targets = true};
  }
  Signature signature() const override {
    return {.equation = "Re,ve,#R,R->R,R,R", .whole = "e", .reduction = Reduction::log_sum_exp};
  }
  void differentiate(Backward& backward) const override;
  double flops(Types inputs) const override { return 2 * volume(inputs); }
};

/// (x, head, targets, LSE, its gradient, that of the target's logit) -> (dx[, dhead]). It makes the logits again.
struct LinearScoresGrad final : HeadOp {
  using HeadOp::HeadOp;
  std::string_view name() const override { return "linear_scores_grad"; }
  OpTraits traits() const override { return {"ss#fff", "pf"}; }
  Signature signature() const override {
    return {gradients() == 2 ? "Re,ve,#R,R,R,R->Re,ve" : "Re,ve,#R,R,R,R->Re", "e"};
  }
  double flops(Types inputs) const override { return 2 * static_cast<double>(gradients()) * volume(inputs); }
  bool can_accumulate(size_t result) const override { return result == 1; }
};

/// (logits, targets) -> scores
struct Scores final : EinsumOp {
  std::string_view name() const override { return "scores"; }
  OpTraits traits() const override { return {"*#", "fff"}; }
  Signature signature() const override { return {.equation = "Rv,#R->R,R,R", .reduction = Reduction::log_sum_exp}; }
  void differentiate(Backward& backward) const override;
};

/// (logits, targets, LSE, dLSE, dlogit) -> dLSE · softmax + dlogit · one-hot target
struct ScoresGrad final : ElementwiseOp {
  std::string_view name() const override { return "scores_grad"; }
  OpTraits traits() const override { return {"*#fff", "*"}; }
  Signature signature() const override { return {"Rv,#R,R,R,R->Rv"}; }
};

/// Each is f32 with the shape of the targets, and 0 for a token whose weight is 0.
struct TokenLogProbs {
  /// Of the target.
  Tensor log_probs;
  Tensor lse;
  /// 1 if no token is likelier than the target.
  Tensor is_likeliest;
};

/// Any loss may be made of `log_probs` and `lse`. The logits are never stored whole, even if the vocabulary is split,
/// so the backward pass makes them again. `weights` only says which tokens are wanted, and those must be targets.
TokenLogProbs token_log_probs(Tensor x, Tensor head, Tensor targets, Tensor weights);
TokenLogProbs token_log_probs(Tensor logits, Tensor targets, Tensor weights);

struct ScoredLoss {
  /// Σ weight · (−log-probability + z_weight · LSE²)
  Tensor loss;
  /// For metrics: no loss may depend on them.
  TokenLogProbs tokens;
};

/// Training makes the logits once. If the vocabulary is split, a rank stores its share of them.
ScoredLoss scored_cross_entropy(Tensor x, Tensor head, Tensor targets, Tensor weights, double z_weight);
ScoredLoss scored_cross_entropy(Tensor logits, Tensor targets, Tensor weights, double z_weight);
Tensor linear_cross_entropy(Tensor x, Tensor head, Tensor targets, Tensor weights);
Tensor cross_entropy(Tensor logits, Tensor targets, Tensor weights);

}  // namespace weft
