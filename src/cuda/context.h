#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <typeindex>

namespace weft::cuda {

/// Throws unless the call succeeded: an InputError if memory ran out, else an Error.
void check(cudaError_t status, const char* what);

struct Gpu {
  /// Ten times the major compute capability, plus the minor: 80 on an A100, 90 on an H100.
  int capability = 0;
  int multiprocessors = 0;
  /// The most that one block may have, if its kernel opts in.
  size_t shared_bytes = 0;
};

/// What kernels are bound to. It outlives them.
///
/// A kernel's `launch` may be captured into a graph once and then replayed, so it must queue the same work every
/// time, all on `stream`, and neither allocate nor wait. The one exception is a kernel that calls `mark_dynamic`.
class Context {
 public:
  Context(cudaStream_t stream, Gpu gpu) : stream(stream), gpu(gpu) {}

  /// Says that the work depends on what the host reads. A kernel must do so in every launch, and is never captured.
  virtual void mark_dynamic() = 0;
  /// Marks the kernel as dynamic, waits for the stream, then copies.
  virtual void read_counts(std::span<std::byte> to, const std::byte* from) = 0;

  /// This device's one T, such as a library's handle or a cache of plans. It is made from the context at first use.
  template <typename T>
  T& shared() {
    std::shared_ptr<void>& entry = shared_[typeid(T)];
    if (!entry) entry = std::make_shared<T>(*this);
    return *static_cast<T*>(entry.get());
  }

  cudaStream_t stream;
  const Gpu gpu;
  /// See Device::slow_paths.
  std::set<std::string> slow_paths;

 protected:
  ~Context() = default;

 private:
  std::map<std::type_index, std::shared_ptr<void>> shared_;
};

}  // namespace weft::cuda
