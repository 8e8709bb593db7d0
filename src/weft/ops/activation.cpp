#include "weft/ops/activation.h"

#include "weft/graph/autodiff.h"

namespace weft {

std::string ActivationOp::attributes() const {
  constexpr const char* names[] = {"silu", "gelu", "gelu_tanh", "relu", "clamped_silu", "squared_relu"};
  return names[static_cast<size_t>(function)];
}

void Activate::differentiate(Backward& backward) const {
  backward.give(0, apply_op(ActivateGrad(function), {backward.gradient(), backward.input(0)})[0]);
}

void Gated::differentiate(Backward& backward) const {
  const auto gradients = apply_op(GatedGrad(function), {backward.input(0), backward.input(1), backward.gradient()});
  backward.give(0, gradients[0]);
  backward.give(1, gradients[1]);
}

Tensor activate(Activation function, Tensor x) { return apply_op(Activate(function), {x})[0]; }
Tensor gated(Activation function, Tensor gate, Tensor up) { return apply_op(Gated(function), {gate, up})[0]; }

}  // namespace weft
