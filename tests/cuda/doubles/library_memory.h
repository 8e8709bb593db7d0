// How the libraries' doubles read and write elements. They share no code with the kernels.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace weft::cuda::doubles {

inline float rounded_to_bf16(float value) {
  if (std::isnan(value)) return NAN;
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

inline float read_element(const void* array, bool is_bf16, int64_t index) {
  if (!is_bf16) return static_cast<const float*>(array)[index];
  return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(array)[index]} << 16);
}

inline void write_element(void* array, bool is_bf16, int64_t index, float value) {
  if (is_bf16) {
    static_cast<uint16_t*>(array)[index] = std::bit_cast<uint32_t>(rounded_to_bf16(value)) >> 16;
  } else {
    static_cast<float*>(array)[index] = value;
  }
}

inline bool is_aligned(const void* address, uint64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

/// Whether two ranges of bytes have any in common.
inline bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const auto first = reinterpret_cast<uintptr_t>(a), second = reinterpret_cast<uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && first < second + b_bytes && second < first + a_bytes;
}

}  // namespace weft::cuda::doubles
