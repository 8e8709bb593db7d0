#pragma once

#include <string>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/base/shape.h"
#include "weft/sharding/mesh.h"

namespace weft {

/// How a value lies on a mesh. It is replicated along every axis that is not named here.
struct Sharding {
  /// The axes that split each dimension, at the borders that split_point gives. Sizes need not divide.
  std::vector<Axes> dims;
  /// Ranks along these axes hold terms that have yet to be reduced. Sorted.
  Axes partial;
  /// `sum` whenever nothing is partial.
  Reduction reduction = Reduction::sum;

  static Sharding replicated(size_t rank) { return {std::vector<Axes>(rank)}; }
  /// The same split, with nothing partial.
  Sharding reduced() const { return {dims}; }
  bool operator==(const Sharding&) const = default;
};

/// The part of a tensor that a rank holds. Rank 0 has a largest one.
Box local_box(const Mesh& mesh, const Sharding& sharding, const Shape& shape, int64_t rank);

/// The axes that split the value, dimension by dimension.
Axes splitting_axes(const Sharding& sharding);

/// The axes and sub-axes that neither split the value nor make it partial.
Axes replicated_axes(const Mesh& mesh, const Sharding& sharding);

/// Why the sharding is impossible, such as an axis that is used twice, or "" if it is valid.
std::string find_fault(const Mesh& mesh, const Sharding& sharding, size_t rank);

/// "[{dp}, {}, {tp}] partial {cp}".
std::string to_string(const Mesh& mesh, const Sharding& sharding);

}  // namespace weft
