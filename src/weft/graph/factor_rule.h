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
  /// At the border of a manual computation: the mesh axis that must split this factor. Otherwise -1.
  int manual_axis = -1;
};

/// Indices of the factors that make up one dimension, major first. Only reshapes have several.
using DimFactors = std::vector<int>;
using TensorFactors = std::vector<DimFactors>;

/// Decides how early propagation crosses an op. Those that cannot cause communication go first.
enum class OpRole : uint8_t {
  compute,
  elementwise,
  rearrange,  // a reshape or a transpose
  window,     // reads or writes at an offset that is known only at run time
  broadcast,
  handover,  // passes a value on as it is, as into a loop or a call
  result,    // hands a value to the program's caller
};

/// The ways in which shardings may cross an op. Forward is from operands to results.
enum class Direction : uint8_t { none, forward, backward, both };

struct FactorRule {
  std::vector<Factor> factors;
  std::vector<TensorFactors> operands;
  std::vector<TensorFactors> results;
  /// How partial results combine.
  Reduction reduction = Reduction::sum;
  OpRole role = OpRole::compute;
  Direction allowed = Direction::both;
};

/// One pass-through factor for each dimension, shared by all operands and results.
FactorRule elementwise_rule(const Shape& shape, size_t operands, size_t results = 1);

FactorRule reshape_rule(const Shape& from, const Shape& to);

}  // namespace weft
