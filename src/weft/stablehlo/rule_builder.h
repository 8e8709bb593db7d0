#pragma once

#include <algorithm>

#include "weft/stablehlo/syntax.h"

namespace weft::stablehlo {

using enum FactorKind;

/// In place of a dimension, for a tensor that lacks a factor.
inline constexpr int64_t none = -1;

inline bool lists(const Shape& dims, int64_t dim) { return std::ranges::find(dims, dim) != dims.end(); }

/// Puts an op's FactorRule together, and refuses the op if its attributes do not fit its types.
/// Tensors are numbered with the operands first and then the results.
class RuleBuilder {
 public:
  RuleBuilder(const Operation& op, Types operands);

  const Operation& op() const { return op_; }
  size_t operand_count() const { return operand_count_; }
  size_t tensor_count() const { return shapes_.size(); }
  const Shape& shape(size_t tensor) const;
  int64_t rank(size_t tensor) const { return std::ssize(shape(tensor)); }
  int64_t size(size_t tensor, int64_t dim) const;
  void expect_counts(size_t operands, size_t results) const;

  /// A factor on one dimension of each tensor. Unless its kind lets elements move, their sizes must be equal.
  void add(const Shape& dims, FactorKind kind = FactorKind::pass_through, bool blocks_propagation = false);
  /// A factor of this size, after those that the dimensions have already.
  void add_part(const Shape& dims, int64_t part_size, FactorKind kind = FactorKind::pass_through);
  /// A factor on the same dimension of every tensor that is not a scalar.
  void add_to_all(int64_t dim, FactorKind kind = FactorKind::pass_through, bool blocks_propagation = false);

  /// Each dimension that has no factor yet gets one of its own: whole in an operand, and free in a result.
  FactorRule finish(OpRole role = OpRole::compute);

  [[noreturn]] void refuse_types() const;

 private:
  const Operation& op_;
  size_t operand_count_;
  std::vector<Shape> shapes_;
  std::vector<Factor> factors_;
  std::vector<TensorFactors> tensors_;
};

}  // namespace weft::stablehlo
