// Owners of the runtime's objects. They ignore errors when they let go, since a failed GPU reports one for every call.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

namespace weft::cuda {

template <auto Destroy>
struct DestroyWith {
  template <typename Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

using Stream = std::unique_ptr<CUstream_st, DestroyWith<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, DestroyWith<cudaEventDestroy>>;
using PinnedMemory = std::unique_ptr<std::byte, DestroyWith<cudaFreeHost>>;
using GpuMemory = std::unique_ptr<std::byte, DestroyWith<cudaFree>>;

enum class Urgency : bool { normal, high };

Stream make_stream(Urgency urgency = Urgency::normal);
Event make_event();
PinnedMemory allocate_pinned(size_t bytes);
/// Refuses if the GPU has too little.
GpuMemory allocate_on_gpu(size_t bytes);

}  // namespace weft::cuda
