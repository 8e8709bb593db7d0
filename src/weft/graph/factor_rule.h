// All that the sharding compiler knows about an op: its loops ("factors"), and which tensor dimensions they run over.
// A matmul has the factors i, j and k, with operands [i][k] and [k][j] and the result [i][j].
#pragma once

#include <vector>

#include "weft/base/dtype.h"
#include "weft/base/shape.h"

namespace weft {

enum class FactorKind : uint8_t {
  pass_through,      // ranks work on their own ranges independently
  reduction,         // likewise, but a result that lacks the factor is then partial
  need_replication,  // the op needs the whole range on one rank
  permutation,       // elements move along the factor, as in a slice, so a split range needs its neighbours
};

struct Factor {
  int64_t size = 1;
  FactorKind kind = FactorKind::pass_through;
  bool blocks_propagation = false;
};

/// Indices of the factors that make up one dimension, major first. Only reshapes have several.
using DimFactors = std::vector<int>;
using TensorFactors = std::vector<DimFactors>;

struct FactorRule {
  std::vector<Factor> factors;
  std::vector<TensorFactors> operands;
  std::vector<TensorFactors> results;
  /// How partial results combine.
  Reduction reduction = Reduction::sum;
  /// Elementwise ops and reshapes, which propagation visits before all others.
  bool propagates_first = false;
};

/// One pass-through factor for each dimension, shared by all operands and results.
FactorRule elementwise_rule(const Shape& shape, size_t operands, size_t results = 1);

FactorRule reshape_rule(const Shape& from, const Shape& to);

}  // namespace weft
