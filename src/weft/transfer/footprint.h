#pragma once

#include <cstdint>

namespace weft {

/// Roughly the most that transfers add to a rank's resident set, whatever the routes: rings, staging, and the few pages
/// of its peers' arenas, of `arena_bytes` each, that stay mapped.
uint64_t transfer_footprint(int ranks, uint64_t arena_bytes);

}  // namespace weft
