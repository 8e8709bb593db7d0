#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "weft/graph/graph.h"

namespace weft {

struct Gradients {
  /// For each value that was asked for, the terms whose sum is its gradient: one for each use. They are not added
  /// here, so that each can go straight into an accumulator.
  std::vector<std::vector<Tensor>> terms;
  /// From each gradient term or sum to the value that it is the gradient of.
  std::unordered_map<ValueId, ValueId> primal_of;
  /// From a forward value to a copy that a gradient op yields on the side. Reading the copy instead can make the
  /// forward node needless.
  std::unordered_map<ValueId, ValueId> side_results;
};

using AddTensors = Tensor (*)(Tensor, Tensor);

/// Appends to the graph the nodes that carry `seed`, the gradient of the sum of `results`, back to each of `sources`.
/// Work for values that depend on `sources` alone, which for training are the weights, is marked weight_gradient.
Gradients differentiate(const std::vector<Tensor>& results, Tensor seed, std::span<const Tensor> sources,
                        AddTensors add);

/// What an op sees of the backward pass.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual Tensor input(size_t index) const = 0;
  virtual std::vector<Tensor> inputs() const = 0;
  virtual Tensor result(size_t index = 0) const = 0;
  /// An op must read the gradient of each result that has one. If it has several that may, it asks first.
  virtual bool has_gradient(size_t result) const = 0;
  virtual Tensor gradient(size_t result = 0) = 0;
  std::vector<Tensor> inputs_and_gradient();

  virtual bool needs(size_t input) const = 0;
  /// An op must give each input its gradient, or say that it has none. `make` is called only if it is needed.
  virtual void give(size_t input, const std::function<Tensor()>& make) = 0;
  void give(size_t input, Tensor gradient) {
    give(input, [&] { return gradient; });
  }
  virtual void give_none(size_t input) = 0;
  /// Declares that `copy` equals a result.
  virtual void offer_result(Tensor copy, size_t result) = 0;
};

}  // namespace weft
