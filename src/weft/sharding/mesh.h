#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft {

/// A mesh axis, or a sub-axis: the middle factor when the axis is seen as pre_size × size × the rest.
struct AxisRef {
  int axis = 0;
  int64_t pre_size = 1;
  int64_t size = 1;

  auto operator<=>(const AxisRef&) const = default;
};

/// Major first.
using Axes = std::vector<AxisRef>;

/// The number of parts that the axes split something into.
int64_t part_count(std::span<const AxisRef> axes);

/// Ranks laid out on named axes, row-major: the last axis varies fastest.
class Mesh {
 public:
  struct Axis {
    std::string name;
    int64_t size = 1;
  };

  Mesh() = default;
  explicit Mesh(std::vector<Axis> axes);

  const std::vector<Axis>& axes() const { return axes_; }
  int64_t size() const;
  AxisRef whole(int axis) const { return {axis, 1, axes_[axis].size}; }

  /// Which of the part_count(axes) parts a rank has.
  int64_t part_of(int64_t rank, std::span<const AxisRef> axes) const;
  /// The ranks that differ from `rank` only along `axes`, itself included, in rising order.
  std::vector<int> group_of(int64_t rank, std::span<const AxisRef> axes) const;

  /// "x", or "x:(2)4" for a sub-axis.
  std::string name_of(const AxisRef& axis) const;
  /// "{x, y}".
  std::string name_of(std::span<const AxisRef> axes) const;

 private:
  std::vector<Axis> axes_;
};

}  // namespace weft
