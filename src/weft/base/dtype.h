#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

enum class DType : uint8_t { f32, bf16, f16, i32, f64, i64, i16, i8, boolean };

constexpr size_t byte_size(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::i64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::bf16:
    case DType::f16:
    case DType::i16: return 2;
    case DType::i8:
    case DType::boolean: return 1;
  }
  return 0;
}

constexpr std::string_view to_string(DType dtype) {
  constexpr std::string_view names[] = {"f32", "bf16", "f16", "i32", "f64", "i64", "i16", "i8", "bool"};
  return names[static_cast<size_t>(dtype)];
}

/// How the parts of a result that was computed in pieces combine into the whole.
enum class Reduction : uint8_t { sum, log_sum_exp };

}  // namespace weft
