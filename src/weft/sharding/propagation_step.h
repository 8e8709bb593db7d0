// One step of propagation: what the tensors around one op learn from each other.
#pragma once

#include <vector>

#include "weft/sharding/projection.h"
#include "weft/sharding/propagation.h"

namespace weft {

/// A sharding that may still grow.
struct GrowingSharding {
  std::vector<Axes> dims;
  std::vector<bool> open;
  /// Axes that it must not take: replicated, partial, or kept for a dimension of a later priority.
  Axes barred;
  /// As in Annotation, or -1 until it is known.
  int mesh = -1;
};

struct StepTensor {
  const TensorType* type;
  const GrowingSharding* sharding;
};

/// New axes for the dimensions of one of a step's tensors.
struct Growth {
  size_t tensor;
  std::vector<Axes> dims;
};

/// `tensors` lists the operands and then the results, and `directions` says how each factor may propagate.
std::vector<Growth> propagate_across(const Mesh& mesh, const FactorRule& rule, std::span<const StepTensor> tensors,
                                     std::span<const Direction> directions, Strategy strategy);

}  // namespace weft
