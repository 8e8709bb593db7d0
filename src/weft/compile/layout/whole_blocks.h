// In a type with blocks, neighbouring values share a scale. If a rank's part began within a block of the whole tensor,
// its values would be rounded otherwise than on one rank.
#pragma once

#include "weft/sharding/sharding.h"

namespace weft {

/// The same sharding if it cuts no block. Otherwise the axes that do so split an outer dimension, or failing that none.
Sharding in_whole_blocks(const Shape& shape, const Sharding& sharding);

}  // namespace weft
