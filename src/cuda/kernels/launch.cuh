// How a kernel is started and gets shared memory. Kernels use neither <<<>>> nor __shared__, so that the tests can
// compile them as C++ and run them on the host.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace weft::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xffffffff;

struct LaunchShape {
  /// Never empty.
  dim3 blocks;
  dim3 threads;
  /// The size of dynamic_shared().
  size_t shared_bytes = 0;
};

/// The blocks that cover `items`, and one if there are none.
constexpr unsigned blocks_for(int64_t items, int64_t per_block) {
  return items > 0 ? static_cast<unsigned>((items + per_block - 1) / per_block) : 1;
}

}  // namespace weft::cuda

#ifdef WEFT_CUDA_EMULATED
#include "cuda/emulation/intrinsics.h"
#else

namespace weft::cuda {

void check(cudaError_t status, const char* what);

/// Without this a block has 48 KiB, static memory included. The limit belongs to the kernel and not to one launch, so
/// it must never fall: a graph may hold a larger launch.
inline void allow_shared_bytes(const void* kernel, int bytes) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "reading a kernel's limits");
  if (bytes <= attributes.maxDynamicSharedSizeBytes) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving a kernel's shared memory");
}

template <typename... Parameters>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, cudaStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  const auto* const function = reinterpret_cast<const void*>(kernel);
  if (shape.shared_bytes > 0) allow_shared_bytes(function, static_cast<int>(shape.shared_bytes));
  void* addresses[] = {&arguments...};
  check(cudaLaunchKernel(function, shape.blocks, shape.threads, addresses, shape.shared_bytes, stream),
        "launching a kernel");
}

/// The block's one T in shared memory. It starts with arbitrary content.
template <typename T>
__device__ T& static_shared() {
  __shared__ T value;
  return value;
}

/// The block's LaunchShape::shared_bytes, aligned to 128.
__device__ inline std::byte* dynamic_shared() {
  extern __shared__ __align__(128) std::byte dynamic_bytes[];
  return dynamic_bytes;
}

/// For a wide access. The address must be a multiple of T's alignment, which the emulation checks.
template <typename T, typename From>
__device__ T* aligned_as(From* address) {
  return reinterpret_cast<T*>(address);
}

}  // namespace weft::cuda

#endif
