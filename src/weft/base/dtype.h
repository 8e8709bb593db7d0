#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

enum class DType : uint8_t {
  f32,
  bf16,
  f16,
  i32,
  f64,
  i64,
  i16,
  i8,
  boolean,
  /// A sum of floats that is the same in any order. See binned.h.
  binned,
  // These hold each `block_elements` adjacent floats as small integers with one scale. See block_formats.h.
  q8,
  q4,
  q8_power
};
inline constexpr int64_t block_elements = 64;
constexpr bool has_blocks(DType dtype) { return dtype >= DType::q8; }

constexpr size_t byte_size(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::binned:
    case DType::i64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::bf16:
    case DType::f16:
    case DType::i16: return 2;
    case DType::i8:
    case DType::boolean: return 1;
    default: return 0;
  }
}

/// Of so many elements of any type.
constexpr size_t storage_bytes(DType dtype, int64_t count) {
  if (!has_blocks(dtype)) return byte_size(dtype) * count;
  return (count + block_elements - 1) / block_elements *
         (dtype == DType::q4 ? block_elements / 2 + 2 : block_elements + 4);
}

constexpr std::string_view to_string(DType dtype) {
  constexpr std::string_view names[] = {"f32", "bf16", "f16",    "i32", "f64", "i64",     "i16",
                                        "i8",  "bool", "binned", "q8",  "q4",  "q8_power"};
  return names[static_cast<size_t>(dtype)];
}

/// What a matmul rounds its factors to, with one scale for each `quantized_depth` steps of a row's or a column's sum.
enum class Quantization : uint8_t { none, int8, fp8 };
inline constexpr int64_t quantized_depth = 128;

/// How the parts of a result that was computed in pieces combine into the whole.
enum class Reduction : uint8_t { sum, log_sum_exp };

}  // namespace weft
