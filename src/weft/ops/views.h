// Ops that hand on their input's memory, and so have no kernel.
#pragma once

#include "weft/graph/autodiff.h"

namespace weft {

struct Reshape final : Op {
  explicit Reshape(Shape shape) : shape(std::move(shape)) {}
  std::string_view name() const override { return "reshape"; }
  std::vector<TensorType> infer(Types inputs) const override { return {{inputs[0].dtype, shape}}; }
  FactorRule rule(Types inputs) const override { return reshape_rule(inputs[0].shape, shape); }
  void differentiate(Backward& backward) const override {
    backward.give(0, apply_op(Reshape(backward.input(0).shape()), {backward.gradient()})[0]);
  }
  bool is_view() const override { return true; }

  Shape shape;
};

/// No gradient passes it.
struct Detach final : Op {
  std::string_view name() const override { return "detach"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  FactorRule rule(Types inputs) const override { return elementwise_rule(inputs[0].shape, 1); }
  void differentiate(Backward& backward) const override {
    backward.gradient();
    backward.give_none(0);
  }
  bool is_view() const override { return true; }
};

inline Tensor reshape(Tensor x, Shape shape) { return apply_op(Reshape(std::move(shape)), {x})[0]; }
inline Tensor detach(Tensor x) { return apply_op(Detach(), {x})[0]; }

}  // namespace weft
