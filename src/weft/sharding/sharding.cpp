#include "weft/sharding/sharding.h"

#include <algorithm>
#include <array>
#include <memory_resource>

#include "weft/base/error.h"
#include "weft/sharding/axes.h"

namespace weft {
namespace {

Axes named_axes(const Sharding& sharding) {
  Axes axes = splitting_axes(sharding);
  axes.insert(axes.end(), sharding.partial.begin(), sharding.partial.end());
  return axes;
}

std::string find_axis_fault(const Mesh& mesh, const AxisRef& axis) {
  if (axis.axis < 0 || axis.axis >= mesh.axes().size()) return fmt::format("the mesh has no axis {}", axis.axis);
  const Mesh::Axis& whole = mesh.axes()[axis.axis];
  const bool fits = axis.pre_size >= 1 && axis.size >= 1 && whole.size % axis.pre_size == 0 &&
                    whole.size / axis.pre_size % axis.size == 0;
  if (fits) return "";
  return fmt::format("the sub-axis {} does not divide {}, which has size {}", mesh.name_of(axis), whole.name,
                     whole.size);
}

}  // namespace

Box local_box(const Mesh& mesh, const Sharding& sharding, const Shape& shape, int64_t rank) {
  Box box = Box::whole(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t parts = part_count(sharding.dims[dim]);
    const int64_t part = mesh.part_of(rank, sharding.dims[dim]);
    box.origin[dim] = split_point(shape[dim], parts, part);
    box.shape[dim] = split_point(shape[dim], parts, part + 1) - box.origin[dim];
  }
  return box;
}

Axes splitting_axes(const Sharding& sharding) {
  Axes axes;
  for (const Axes& dim : sharding.dims) axes.insert(axes.end(), dim.begin(), dim.end());
  return axes;
}

Axes replicated_axes(const Mesh& mesh, const Sharding& sharding) {
  const Axes used = sorted_set(named_axes(sharding));
  Axes gaps;
  for (int axis = 0; axis < mesh.axes().size(); ++axis) {
    int64_t start = 1;
    const auto add_gap_before = [&](int64_t end) {
      if (end > start) gaps.push_back({axis, start, end / start});
    };
    for (const AxisRef& part : used) {
      if (part.axis != axis) continue;
      add_gap_before(part.pre_size);
      start = end_of(part);
    }
    add_gap_before(mesh.axes()[axis].size);
  }
  return gaps;
}

std::string find_fault(const Mesh& mesh, const Sharding& sharding, size_t rank) {
  if (sharding.dims.size() != rank) {
    return fmt::format("the sharding has {} dimensions and the tensor has {}", sharding.dims.size(), rank);
  }
  // Every pass checks every value, so the usual few axes stay on the stack.
  std::array<std::byte, 16 * sizeof(AxisRef)> room;
  std::pmr::monotonic_buffer_resource stack(room.data(), room.size());
  std::pmr::vector<AxisRef> axes(&stack);
  axes.reserve(12);
  for (const Axes& dim : sharding.dims) axes.insert(axes.end(), dim.begin(), dim.end());
  axes.insert(axes.end(), sharding.partial.begin(), sharding.partial.end());
  for (size_t i = 0; i < axes.size(); ++i) {
    if (std::string fault = find_axis_fault(mesh, axes[i]); !fault.empty()) return fault;
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (axes[earlier] == axes[i]) return fmt::format("the axis {} is used twice", mesh.name_of(axes[i]));
      if (clash(axes[earlier], axes[i])) {
        return fmt::format("the axes {} and {} overlap", mesh.name_of(axes[earlier]), mesh.name_of(axes[i]));
      }
    }
  }
  return "";
}

std::string to_string(const Mesh& mesh, const Sharding& sharding) {
  std::string dims;
  for (const Axes& axes : sharding.dims) dims += (dims.empty() ? "" : ", ") + mesh.name_of(axes);
  if (sharding.partial.empty()) return fmt::format("[{}]", dims);
  return fmt::format("[{}] partial {}{}", dims, sharding.reduction == Reduction::sum ? "" : "log-sum-exp ",
                     mesh.name_of(sharding.partial));
}

}  // namespace weft
