// A token has one row of elements, or in attention one for each head. Each row gets a 32-bit key here, and the SIMD
// code hashes that with the column.
#pragma once

#include "weft/base/random.h"
#include "weft/device/cpu/simd.h"
#include "weft/ops/dropout.h"

namespace weft {

inline uint32_t dropout_row_key(const DropoutMask& mask, int32_t token_key, int64_t global_head = 0) {
  return static_cast<uint32_t>(random_bits(random_bits(static_cast<uint32_t>(token_key), mask.salt), global_head));
}

inline DropoutRule dropout_rule(const DropoutMask& mask) {
  if (mask.probability >= 1) return {UINT32_MAX, 0};
  return {static_cast<uint32_t>(mask.probability * 0x1p32), 1 / (1 - mask.probability)};
}

}  // namespace weft
