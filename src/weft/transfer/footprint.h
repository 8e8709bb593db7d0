#pragma once

#include <cstdint>

namespace weft {

/// Roughly the most that transfers add to a rank's resident set, whatever the routes: rings, and the few pages
/// of its peers' arenas, of `arena_bytes` each, that stay mapped.
uint64_t transfer_footprint(int ranks, uint64_t arena_bytes);

/// Roughly what sums that are under way between hosts add to that.
uint64_t staging_footprint(uint64_t arena_bytes);

}  // namespace weft
