#include "weft/ops/divergence.h"

#include <fmt/core.h>

#include "weft/graph/autodiff.h"
#include "weft/ops/fill.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"

namespace weft {

std::string DivergenceOp::attributes() const {
  return teaching.temperature == 1 ? "" : fmt::format("temperature {}", teaching.temperature);
}

double DivergenceOp::flops(Types inputs) const {
  const auto elements = [&](size_t input) { return static_cast<double>(element_count(inputs[input].shape)); };
  return 2 * elements(4) * (static_cast<double>(1 + gradients()) * elements(1) + elements(3));
}

void LinearDivergence::differentiate(Backward& backward) const {
  const LinearDivergenceGrad op(teaching, is_given_lses, backward.needs(1) ? Makes::dx_and_dhead : Makes::dx);
  const std::vector<Tensor> results = apply_op(op, backward.inputs_and_gradient());
  for (size_t i = 0; i < op.gradients(); ++i) backward.give(i, results[i]);
  for (size_t i = 5; i < backward.inputs().size(); ++i) backward.give_none(i);
  backward.offer_result(results.back(), 0);
}

std::vector<Tensor> LinearDivergence::expand(std::span<const Tensor> inputs) const {
  if (is_given_lses) return {};
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  for (const Tensor& lse : apply_op(LinearLses(teaching), all)) all.push_back(lse);
  return apply_op(LinearDivergence(teaching, true), all);
}

Signature LinearDivergenceGrad::signature() const {
  const bool has_dhead = gradients() == 2;
  if (is_given_lses) return {has_dhead ? "Re,ve,Rf,vf,R,R,R,->Re,ve," : "Re,ve,Rf,vf,R,R,R,->Re,", "ef"};
  return {has_dhead ? "Re,ve,Rf,vf,R,->Re,ve," : "Re,ve,Rf,vf,R,->Re,", "efv"};
}

Tensor linear_divergence(Tensor x, Tensor head, Tensor teacher_x, Tensor teacher_head, Tensor weights,
                         Teaching teaching) {
  return apply_op(LinearDivergence(teaching), {x, head, teacher_x, teacher_head, weights})[0];
}

Tensor divergence(Tensor logits, Tensor teacher_logits, Tensor targets, Tensor weights, Teaching teaching) {
  const auto log_softmax = [&](Tensor scores) {
    if (teaching.temperature != 1) scores = scores * (1.0 / teaching.temperature);
    return precise_map(Function::subtract, {scores, apply_op(Scores{}, {scores, targets})[0]});
  };
  if (const int64_t vocab = logits.shape().back(); teaching.ids < vocab) {
    // Finite, so that it gives 0 when multiplied by its probability.
    const Tensor lowest = fill(*logits.graph, {vocab - teaching.ids}, -1e30F);
    teacher_logits = add_bias(teacher_logits, narrow(lowest, 0, -teaching.ids, vocab));
  }
  const Tensor taught = log_softmax(teacher_logits), gaps = taught - log_softmax(logits);
  return sum(sum(map(Function::exp, {taught}) * gaps, weights.rank(), 1) * weights, 0, weights.rank());
}

}  // namespace weft
