#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft {

/// Sizes of a row-major tensor, outermost first. A scalar has none.
using Shape = std::vector<int64_t>;

int64_t element_count(std::span<const int64_t> shape);
Shape row_major_strides(const Shape& shape);
std::string to_string(const Shape& shape);

/// A rectangular part of a tensor, in the tensor's coordinates.
struct Box {
  Shape origin;
  Shape shape;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  int64_t size() const { return element_count(shape); }
  bool operator==(const Box&) const = default;
};

/// The common part of two boxes. Its size is 0 if they are apart.
Box intersect(const Box& a, const Box& b);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t unit) { return ceil_div(a, unit) * unit; }

/// Where part `index` starts when `size` items are dealt into `parts` runs that differ by one item at most.
/// Splits nest: the borders of k parts are borders of k·n parts too. Part 0 is a largest one.
constexpr int64_t split_point(int64_t size, int64_t parts, int64_t index) { return ceil_div(size * index, parts); }

}  // namespace weft
