#pragma once

#include "weft/device/device.h"

namespace weft {

/// The rows (runs along the last dimension) of a rank's part of a tensor, and where they lie in the global tensor.
/// A scalar is one row of one element.
class GlobalRows {
 public:
  /// Leaves out the first `skipped` dimensions.
  explicit GlobalRows(const DeviceTensor& tensor, int64_t skipped = 0)
      : shape_(from(tensor.shape, skipped, 1)),
        origin_(from(tensor.origin, skipped, 0)),
        global_(from(tensor.global_shape, skipped, 1)) {}

  int64_t rows() const { return element_count(std::span(shape_).first(shape_.size() - 1)); }
  int64_t columns() const { return shape_.back(); }
  int64_t first_column() const { return origin_.back(); }
  int64_t global_columns() const { return global_.back(); }

  int64_t global_row(int64_t row) const {
    int64_t global_row = 0, stride = 1;
    for (int64_t dim = std::ssize(shape_) - 2; dim >= 0; --dim) {
      global_row += (origin_[dim] + row % shape_[dim]) * stride;
      row /= shape_[dim];
      stride *= global_[dim];
    }
    return global_row;
  }

 private:
  static Shape from(const Shape& values, int64_t skipped, int64_t scalar_value) {
    return std::ssize(values) > skipped ? Shape(values.begin() + skipped, values.end()) : Shape{scalar_value};
  }

  Shape shape_, origin_, global_;
};

}  // namespace weft
