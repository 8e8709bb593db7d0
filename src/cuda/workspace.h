#pragma once

#include <cstddef>

namespace weft::cuda {

/// Places a kernel's scratch arrays one after another, each as well aligned as the workspace is.
class WorkspaceLayout {
 public:
  /// Returns the array's offset.
  size_t add(size_t bytes) {
    constexpr size_t alignment = 256;
    const size_t offset = bytes_;
    bytes_ += (bytes + alignment - 1) / alignment * alignment;
    return offset;
  }
  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

}  // namespace weft::cuda
