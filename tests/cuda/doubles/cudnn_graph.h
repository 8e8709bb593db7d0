// What the double of cuDNN makes of an operation graph. It matches no pattern: it runs the operations one by one.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace weft::cuda::doubles {

using GraphIndex = std::array<int64_t, 4>;

struct GraphTensor {
  int64_t id = 0, alignment = 0;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  GraphIndex sizes{}, strides{};
  bool is_virtual = false, is_by_value = false;

  int64_t element_bytes() const { return type == CUDNN_DATA_BFLOAT16 ? 2 : 4; }
  int64_t offset(const GraphIndex& index) const {
    return index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2] + index[3] * strides[3];
  }
  /// In elements, gaps included.
  int64_t extent() const { return offset({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1}) + 1; }
  bool operator==(const GraphTensor&) const = default;
};

struct GraphOperation {
  cudnnBackendDescriptorType_t kind;
  /// A cudnnPointwiseMode_t or a cudnnReduceTensorOp_t.
  int mode = 0;
  int64_t axis = -1;
  std::vector<GraphTensor> inputs;
  GraphTensor result;
};

/// Checks that the shapes and types fit together.
void check_operation(const GraphOperation& operation);

/// `addresses` has each tensor that is not virtual, by id.
void run_operations(const std::vector<GraphOperation>& operations, const std::map<int64_t, void*>& addresses);

}  // namespace weft::cuda::doubles
