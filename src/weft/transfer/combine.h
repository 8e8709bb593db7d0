#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/base/dtype.h"

namespace weft {

/// A sum that passes from host to host stays in fp32, and so may have another type than the terms that it joins.
struct TermTypes {
  DType first;
  DType others;
  DType result;
};

/// That in which such terms are added.
constexpr DType sum_type(DType terms) { return terms == DType::binned ? terms : DType::f32; }

/// Reduces `count` elements over `terms`, first to last, in their sum_type. `result` may be one of the terms.
void combine_terms(Reduction reduction, TermTypes types, std::span<const std::byte* const> terms, int64_t count,
                   std::byte* result);

}  // namespace weft
