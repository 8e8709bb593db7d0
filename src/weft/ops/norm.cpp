#include "weft/ops/norm.h"

#include "weft/graph/autodiff.h"
#include "weft/ops/reduce.h"

namespace weft {
namespace {

void differentiate_norm(Backward& backward, bool centered) {
  const auto with_statistics = [&](std::vector<Tensor> inputs) {
    inputs.push_back(backward.result(1));
    if (centered) inputs.push_back(backward.result(2));
    return inputs;
  };
  const Tensor dy = backward.gradient();
  const Tensor x = backward.input(0);
  backward.give(1, [&] { return apply_op(NormWeightGrad(centered), with_statistics({dy, x}))[0]; });
  if (centered) backward.give(2, [&] { return sum(dy, 0, dy.rank() - 1); });
  backward.give(0, [&] { return apply_op(NormInputGrad(centered), with_statistics({dy, x, backward.input(1)}))[0]; });
}

}  // namespace

void RmsNorm::differentiate(Backward& backward) const { differentiate_norm(backward, false); }
void LayerNorm::differentiate(Backward& backward) const { differentiate_norm(backward, true); }

Tensor rms_norm(Tensor x, Tensor weight, float epsilon) { return apply_op(RmsNorm(epsilon), {x, weight})[0]; }

Tensor layer_norm(Tensor x, Tensor weight, Tensor bias, float epsilon) {
  return apply_op(LayerNorm(epsilon), {x, weight, bias})[0];
}

}  // namespace weft
