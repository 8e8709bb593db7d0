#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

#include "weft/base/shape.h"

namespace weft::cuda {

/// Copies the elements of a box between two dense buffers that hold larger boxes.
class BoxCopy {
 public:
  /// `part` is not empty.
  BoxCopy(const Box& part, const Box& from, const Box& to, size_t element_bytes);

  bool is_one_run() const { return loops_.empty(); }
  /// Where the part's first element lies in the first buffer, in bytes.
  size_t from_start() const { return from_start_; }

  void run(const std::byte* from, std::byte* to, cudaStream_t stream) const;

 private:
  /// Its strides are in bytes.
  struct Loop {
    size_t count;
    size_t from_stride;
    size_t to_stride;
  };

  void run_loops(size_t loops, const std::byte* from, std::byte* to, cudaStream_t stream) const;

  size_t from_start_ = 0;
  size_t to_start_ = 0;
  size_t run_bytes_;
  /// Innermost first.
  std::vector<Loop> loops_;
};

}  // namespace weft::cuda
