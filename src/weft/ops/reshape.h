#pragma once

#include "weft/graph/graph.h"

namespace weft {

struct Reshape final : Op {
  explicit Reshape(Shape shape) : shape(std::move(shape)) {}
  std::string_view name() const override { return "reshape"; }
  std::vector<TensorType> infer(Types inputs) const override;
  FactorRule rule(Types inputs) const override { return reshape_rule(inputs[0].shape, shape); }
  void differentiate(Backward& backward) const override;
  bool is_view() const override { return true; }

  Shape shape;
};

/// result[i] = x[i + window.origin] in global coordinates, and 0 where the input (the part of it that this rank holds)
/// has no such element. So a window that reaches past the input pads it.
struct Slice final : Op {
  explicit Slice(Box window) : window(std::move(window)) {}
  std::string_view name() const override { return "slice"; }
  std::string attributes() const override { return "from " + to_string(window.origin); }
  std::vector<TensorType> infer(Types inputs) const override;
  FactorRule rule(Types inputs) const override;
  void differentiate(Backward& backward) const override;

  Box window;
};

Tensor reshape(Tensor x, Shape shape);
Tensor slice(Tensor x, Box window);

}  // namespace weft
