// From two models' heads to KL(teacher ‖ student), where each distribution is the softmax of logits / temperature.
#pragma once

#include <limits>

#include "weft/ops/loss.h"

namespace weft {

struct Teaching {
  float temperature = 1;
  /// The teacher gives no probability to the ids from this one on.
  int64_t ids = std::numeric_limits<int64_t>::max();
};

/// (x, head, the teacher's x, its head, weights[, LSE, the teacher's LSE], ...). Rows without weight are left out.
struct DivergenceOp : HeadOp {
  DivergenceOp(Teaching teaching, bool is_given_lses, Makes makes = Makes::no_gradient)
      : HeadOp({.makes = makes}), teaching(teaching), is_given_lses(is_given_lses) {}
  std::string attributes() const override;
  double flops(Types inputs) const override;

  Teaching teaching;
  /// Ranks that split the vocabulary must first agree on them.
  bool is_given_lses;
};

/// -> (LSE, the teacher's LSE), which are 0 for a row without weight
struct LinearLses final : DivergenceOp {
  explicit LinearLses(Teaching teaching) : DivergenceOp(teaching, false) {}
  std::string_view name() const override { return "linear_lses"; }
  OpTraits traits() const override {
    return {.input_types = "ssssf", .result_types = "ff", .reads_only_targets = true};
  }
  Signature signature() const override {
    return {.equation = "Re,ve,Rf,vf,R->R,R", .whole = "ef", .reduction = Reduction::log_sum_exp};
  }
};

/// -> Σ weight · KL. Only x and the head get a gradient, which includes what flows through a given LSE.
struct LinearDivergence final : DivergenceOp {
  explicit LinearDivergence(Teaching teaching, bool is_given_lses = false) : DivergenceOp(teaching, is_given_lses) {}
  std::string_view name() const override { return "linear_divergence"; }
  OpTraits traits() const override {
    return {.input_types = "ssssfff", .result_types = "f", .reads_only_targets = true};
  }
  Signature signature() const override {
    return is_given_lses ? Signature{"Re,ve,Rf,vf,R,R,R->", "ef"} : Signature{"Re,ve,Rf,vf,R->", "efv"};
  }
  void differentiate(Backward& backward) const override;
  std::vector<Tensor> expand(std::span<const Tensor> inputs) const override;
  bool can_accumulate(size_t /*result*/) const override { return true; }
};

/// (..., dloss) -> (dx[, dhead], loss)
struct LinearDivergenceGrad final : DivergenceOp {
  using DivergenceOp::DivergenceOp;
  std::string_view name() const override { return "linear_divergence_grad"; }
  OpTraits traits() const override { return {"ssssffff", "pff"}; }
  Signature signature() const override;
  bool can_accumulate(size_t result) const override { return result > 0; }
};

/// Neither model's logits are stored whole. They are made once in training, or twice if the vocabulary is split.
Tensor linear_divergence(Tensor x, Tensor head, Tensor teacher_x, Tensor teacher_head, Tensor weights,
                         Teaching teaching);
/// The same from stored logits. Any ids serve as `targets`.
Tensor divergence(Tensor logits, Tensor teacher_logits, Tensor targets, Tensor weights, Teaching teaching);

}  // namespace weft
