#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "weft/base/error.h"

namespace weft {

/// Plain values that a process shares with those that it forks. The memory has no name, and goes with the last of them.
template <typename Value>
class SharedArray {
 public:
  explicit SharedArray(size_t size) : size_(size) {
    void* memory = mmap(nullptr, size * sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail("cannot share memory with the ranks: {}", system_reason());
    values_ = static_cast<Value*>(memory);
    std::uninitialized_value_construct_n(values_, size);
  }
  SharedArray(const SharedArray&) = delete;
  SharedArray& operator=(const SharedArray&) = delete;
  ~SharedArray() { munmap(values_, size_ * sizeof(Value)); }

  Value& operator[](size_t index) const { return values_[index]; }

 private:
  size_t size_;
  Value* values_;
};

}  // namespace weft
