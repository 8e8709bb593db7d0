// A tensor's sharding seen from an op: axes on factors, not on dimensions.
#pragma once

#include <vector>

#include "weft/graph/factor_rule.h"
#include "weft/sharding/sharding.h"

namespace weft {

/// The axes of each of an op's factors.
using FactorAxes = std::vector<Axes>;

/// One factor of one tensor.
struct FactorShare {
  int factor;
  size_t dim;
  Axes axes;
  /// Only the last factor of a dimension can be split unevenly.
  bool is_last;
  /// The rest of the dimension's axes, if they do not divide this factor. They then belong to no factor.
  Axes overflow;
};

/// A tensor's factors in order. Those after an overflow are left out.
using Projection = std::vector<FactorShare>;

Projection project(const FactorRule& rule, const TensorFactors& factors, const std::vector<Axes>& dims);

/// The reverse. A factor's axes count only if the factors before it in its dimension are split completely.
std::vector<Axes> join_factors(const FactorRule& rule, const Projection& projection, size_t rank);

/// Null if the tensor lacks the factor.
const FactorShare* find_share(const Projection& projection, int factor);

/// Operands come first, then results.
const TensorFactors& factors_of_tensor(const FactorRule& rule, size_t tensor);

}  // namespace weft
