#include "weft/base/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace weft {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim) strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Box intersect(const Box& a, const Box& b) {
  Box common = a;
  for (size_t dim = 0; dim < a.shape.size(); ++dim) {
    common.origin[dim] = std::max(a.origin[dim], b.origin[dim]);
    const int64_t end = std::min(a.origin[dim] + a.shape[dim], b.origin[dim] + b.shape[dim]);
    common.shape[dim] = std::max<int64_t>(0, end - common.origin[dim]);
  }
  return common;
}

}  // namespace weft
