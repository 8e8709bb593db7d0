// An op, a family, an objective and an optimizer, each added from outside. docs/extending.md walks through them, and
// tests/train/extending_test.cpp trains them on several ranks.
#pragma once

#include "weft/models/parts/decoder.h"
#include "weft/models/parts/mlp.h"
#include "weft/objectives/head.h"
#include "weft/objectives/objective.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/optim/optimizer.h"

namespace weft::example {

/// x -> cap · tanh(x / cap)
struct SoftCap final : EinsumOp {
  explicit SoftCap(double cap) : cap(cap) {}
  std::string_view name() const override { return "soft_cap"; }
  Signature signature() const override { return {.equation = "R->R", .elementwise = true}; }
  bool has_kernel() const override { return false; }
  std::vector<Tensor> expand(std::span<const Tensor> inputs) const override {
    return {map(Function::tanh, {inputs[0] * (1 / cap)}) * cap};
  }
  double cap;
};

/// A Llama whose MLPs' results are capped.
inline Model make_capped_llama(const Config& config) {
  Decoder decoder(config);
  const Part capped_mlp = [mlp = Mlp(config)](ModelBuilder& m, Tensor x) {
    return apply_op(SoftCap(5), {mlp(m, x)})[0];
  };
  for (int64_t layer = 0; layer < decoder.layer_count; ++layer) decoder.add_layer(SelfAttention(config), capped_mlp);
  return decoder.model();
}

/// Cross-entropy, with a penalty on large hidden states.
inline void penalized_next_token(Batch& batch, const Model& model) {
  const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
  const ModelOutput output = model.forward(batch.builder());
  batch.loss(loss_name, scored_cross_entropy(output, targets, weights).loss);
  const Tensor squares = sum(output.hidden * output.hidden, 2, 1);
  if (batch.is_training()) batch.loss("penalty", sum(squares * weights, 0, 2) * 1e-3);
}

/// SGD with momentum.
struct Momentum final : Optimizer {
  std::vector<StateSpec> state(const Parameter& /*parameter*/) const override { return {{"velocity"}}; }
  int64_t step_value_count() const override { return 1; }
  void step_values(double learning_rate, int64_t /*updates*/, std::span<float> values) const override {
    values[0] = static_cast<float>(learning_rate);
  }
  std::vector<Tensor> update(const Parameter& /*parameter*/, const UpdateInputs& in) const override {
    const Tensor is_finite = map(Function::is_finite, {in.squared_norm});
    const Tensor velocity = select(is_finite, in.state[0] * 0.9 + in.gradient, in.state[0]);
    return {select(is_finite, in.weight - velocity * sum(in.step, 0, 1), in.weight), velocity};
  }
};

}  // namespace weft::example
