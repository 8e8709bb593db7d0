// What nvcc and launch.cuh give a kernel, for the host's compiler. Only launch.cuh includes this.
#pragma once

#include <bit>
#include <cmath>
#include <utility>

#include "cuda/doubles/stream.h"
#include "cuda/emulation/grid.h"

// NVIDIA's headers define its keywords as nothing, which for this one would give each thread its own copy.
#undef __shared__
#define __shared__ use_static_shared_or_dynamic_shared
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

namespace weft::cuda {

template <typename... Parameters>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, cudaStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "older drivers pass 4 KiB of parameters at most");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  emulation::check_launch(shape.blocks, shape.threads, shape.shared_bytes);
  ++doubles::launches;
  doubles::enqueue(stream, [=] {
    emulation::run_grid(shape.blocks, shape.threads, shape.shared_bytes, [&] { kernel(arguments...); });
  });
}

template <typename T>
T& static_shared() {
  static_assert(std::is_trivially_default_constructible_v<T>);
  static char key;
  return *static_cast<T*>(emulation::static_shared_bytes(&key, sizeof(T), alignof(T)));
}

inline std::byte* dynamic_shared() { return emulation::dynamic_shared_bytes(); }

template <typename T, typename From>
T* aligned_as(From* address, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (reinterpret_cast<uintptr_t>(address) % alignof(T) != 0)
    emulation::misaligned(alignof(T), emulation::Site(file, line));
  return reinterpret_cast<T*>(address);
}

/// Every lane's value, by lane. All instructions that span a warp are built on this.
template <typename T>
const T* exchange_in_warp(unsigned mask, const T& value, const char* file, int line) {
  static_assert(sizeof(T) <= emulation::max_exchanged_bytes);
  return static_cast<const T*>(emulation::exchange_bytes(mask, &value, sizeof(T), emulation::Site(file, line)));
}

#define WEFT_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()

inline void __syncthreads(WEFT_CALLER) { emulation::wait_for_block(emulation::Site(file, line)); }
inline void __syncwarp(unsigned mask = all_lanes, WEFT_CALLER) { exchange_in_warp(mask, 0, file, line); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, WEFT_CALLER) {
  return exchange_in_warp(mask, value, file, line)[source & (warp_size - 1)];
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance, WEFT_CALLER) {
  return __shfl_sync(mask, value, emulation::lane() ^ distance, file, line);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, WEFT_CALLER) {
  const int lane = emulation::lane();
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance, file, line);
}

/// A bit for each lane whose value equals this one's.
inline unsigned __match_any_sync(unsigned mask, int value, WEFT_CALLER) {
  const int* const values = exchange_in_warp(mask, value, file, line);
  unsigned equal = 0;
  for (int lane = 0; lane < warp_size; ++lane) equal |= static_cast<unsigned>(values[lane] == value) << lane;
  return equal;
}
inline unsigned __ballot_sync(unsigned mask, bool vote, WEFT_CALLER) {
  const unsigned alike = __match_any_sync(mask, vote, file, line);
  return vote ? alike : ~alike;
}

/// Only for integers, whose sum does not depend on the order.
inline int atomicAdd(int* address, int value) { return std::exchange(*address, *address + value); }

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

/// As on a GPU, the matmul's rounding makes the error grow with the argument.
inline float __expf(float x) { return exp2f(x * 1.44269504f); }
inline float __fdividef(float a, float b) { return a * (1 / b); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
/// A matmul that is never merged into an FMA.
inline float __fmul_rn(float a, float b) {
  const volatile float gemm = a * b;
  return gemm;
}

}  // namespace weft::cuda
