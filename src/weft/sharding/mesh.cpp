#include "weft/sharding/mesh.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/sharding/axes.h"

namespace weft {
namespace {

/// The distance between two ranks that are neighbours along `axis`.
int64_t rank_stride(const std::vector<Mesh::Axis>& axes, const AxisRef& axis) {
  int64_t stride = axes[axis.axis].size / end_of(axis);
  for (size_t minor = axis.axis + 1; minor < axes.size(); ++minor) stride *= axes[minor].size;
  return stride;
}

}  // namespace

int64_t part_count(std::span<const AxisRef> axes) {
  int64_t count = 1;
  for (const AxisRef& axis : axes) count *= axis.size;
  return count;
}

Mesh::Mesh(std::vector<Axis> axes) : axes_(std::move(axes)) {
  for (const Axis& axis : axes_) {
    if (axis.size < 1) refuse("mesh axis {}: its size is {}; give it 1 or more", axis.name, axis.size);
  }
}

int64_t Mesh::size() const {
  int64_t ranks = 1;
  for (const Axis& axis : axes_) ranks *= axis.size;
  return ranks;
}

int64_t Mesh::part_of(int64_t rank, std::span<const AxisRef> axes) const {
  int64_t part = 0;
  for (const AxisRef& axis : axes) part = part * axis.size + rank / rank_stride(axes_, axis) % axis.size;
  return part;
}

std::vector<int> Mesh::group_of(int64_t rank, std::span<const AxisRef> axes) const {
  std::vector<int> group{static_cast<int>(rank)};
  for (const AxisRef& axis : axes) {
    const int64_t stride = rank_stride(axes_, axis);
    const int64_t own = rank / stride % axis.size;
    const size_t known = group.size();
    for (int64_t position = 0; position < axis.size; ++position) {
      if (position == own) continue;
      for (size_t i = 0; i < known; ++i) group.push_back(static_cast<int>(group[i] + (position - own) * stride));
    }
  }
  std::ranges::sort(group);
  return group;
}

std::string Mesh::name_of(const AxisRef& axis) const {
  const std::string& name = axes_[axis.axis].name;
  return axis == whole(axis.axis) ? name : fmt::format("{}:({}){}", name, axis.pre_size, axis.size);
}

std::string Mesh::name_of(std::span<const AxisRef> axes) const {
  std::string names;
  for (const AxisRef& axis : axes) names += (names.empty() ? "" : ", ") + name_of(axis);
  return "{" + names + "}";
}

}  // namespace weft
