// Moves f32 and bf16 between memory and registers. Arithmetic is always f32, and a store rounds to nearest even.
#pragma once

#include <cuda_bf16.h>

#include "cuda/kernels/floats.h"
#include "cuda/kernels/launch.cuh"

namespace weft::cuda {

/// The elements in a 16-byte access to bf16.
inline constexpr int wide = 8;

/// N neighbouring elements, where N is 1, 4 or 8. In memory they start at a multiple of N.
template <int N>
struct Pack {
  float values[N];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// The pack of `element(i)`.
template <int N, typename Element>
__device__ Pack<N> pack_of(const Element& element) {
  Pack<N> pack;
  for (int i = 0; i < N; ++i) pack[i] = element(i);
  return pack;
}

template <int N>
__device__ Pack<N> operator+(const Pack<N>& a, const Pack<N>& b) {
  return pack_of<N>([&](int i) { return a[i] + b[i]; });
}
template <int N>
__device__ Pack<N> operator*(const Pack<N>& a, const Pack<N>& b) {
  return pack_of<N>([&](int i) { return a[i] * b[i]; });
}
template <int N>
__device__ Pack<N> operator*(const Pack<N>& a, float factor) {
  return pack_of<N>([&](int i) { return a[i] * factor; });
}

template <int N>
__device__ float sum_of(const Pack<N>& pack) {
  float sum = pack[0];
  for (int i = 1; i < N; ++i) sum += pack[i];
  return sum;
}

/// Two bf16 as they lie in memory, and back.
__device__ inline uint32_t bf16_pair(float first, float second) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return pair.x | static_cast<uint32_t>(pair.y) << 16;
}
__device__ inline float first_of_pair(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float second_of_pair(uint32_t pair) { return __uint_as_float(pair & 0xffff0000); }

/// Both types' values are worked out and one is selected. With no branch between them, a thread's loads overlap.
template <int N>
__device__ Pack<N> load(Floats from, int64_t index) {
  const std::byte* const address = from.address(index);
  uint4 low{}, high{};
  if constexpr (N == 8) {
    low = *aligned_as<const uint4>(address);
    if (!from.is_bf16) high = aligned_as<const uint4>(address)[1];
  } else if constexpr (N == 4) {
    if (from.is_bf16) {
      const uint2 pairs = *aligned_as<const uint2>(address);
      low = {pairs.x, pairs.y, 0, 0};
    } else {
      low = *aligned_as<const uint4>(address);
    }
  } else {
    static_assert(N == 1);
    low.x = from.is_bf16 ? *aligned_as<const uint16_t>(address) : *aligned_as<const uint32_t>(address);
  }
  const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  return pack_of<N>([&](int i) {
    const float narrow = i % 2 == 0 ? first_of_pair(words[i / 2]) : second_of_pair(words[i / 2]);
    return from.is_bf16 ? narrow : __uint_as_float(words[i]);
  });
}

template <int N>
__device__ void store(Floats to, int64_t index, const Pack<N>& pack) {
  std::byte* const address = to.address(index);
  const auto pair = [&](int i) { return bf16_pair(pack[i], pack[i + 1]); };
  const auto word = [&](int i) { return __float_as_uint(pack[i]); };
  if (to.is_bf16) {
    if constexpr (N == 1) *aligned_as<uint16_t>(address) = static_cast<uint16_t>(bf16_pair(pack[0], 0));
    if constexpr (N == 4) *aligned_as<uint2>(address) = {pair(0), pair(2)};
    if constexpr (N == 8) *aligned_as<uint4>(address) = {pair(0), pair(2), pair(4), pair(6)};
  } else {
    if constexpr (N == 1) *aligned_as<uint32_t>(address) = word(0);
    if constexpr (N >= 4) *aligned_as<uint4>(address) = {word(0), word(1), word(2), word(3)};
    if constexpr (N == 8) aligned_as<uint4>(address)[1] = {word(4), word(5), word(6), word(7)};
  }
}

__device__ inline float load(Floats from, int64_t index) { return load<1>(from, index)[0]; }
__device__ inline void store(Floats to, int64_t index, float value) { store(to, index, Pack<1>{value}); }

/// Zeros if there is no such array.
template <int N>
__device__ Pack<N> load_optional(Floats from, int64_t index) {
  return from ? load<N>(from, index) : Pack<N>{};
}

/// What loading would give after storing.
template <int N>
__device__ Pack<N> as_stored(Floats in, const Pack<N>& pack) {
  if (!in.is_bf16) return pack;
  return pack_of<N>([&](int i) { return second_of_pair(bf16_pair(0, pack[i])); });
}

}  // namespace weft::cuda
