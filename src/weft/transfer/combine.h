#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/base/dtype.h"

namespace weft {

/// Reduces `count` elements over `terms`, first to last, in fp32. `result` may be one of the terms.
void combine_terms(Reduction reduction, DType dtype, std::span<const std::byte* const> terms, int64_t count,
                   std::byte* result);

}  // namespace weft
