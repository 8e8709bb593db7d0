#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::cuda {

/// An array of f32 or bf16 on the device, or none. Kernels learn the type at run time, since any mix of types may
/// occur.
struct Floats {
  std::byte* data = nullptr;
  bool is_bf16 = false;

  constexpr explicit operator bool() const { return data != nullptr; }
  constexpr int element_bytes() const { return is_bf16 ? 2 : 4; }
  constexpr std::byte* address(int64_t index) const { return data + index * element_bytes(); }
};

}  // namespace weft::cuda
