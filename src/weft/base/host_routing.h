// When a collective takes a detour within each host. The transfer library follows these rules, and the planner counts
// with them.
#pragma once

#include <cstdint>

namespace weft {

/// A sum in 16 bits passes from host to host in fp32, so that it is rounded once. A host then sends twice the tensor,
/// against once for each of its members, less what stays there.
constexpr bool narrow_sums_go_hosts_first(int64_t members, int64_t hosts) {
  return members * (hosts - 1) >= 2 * hosts * hosts;
}

/// Up to this size, a message between hosts costs more than its bytes do.
inline constexpr int64_t most_bundled_bytes = 4096;

/// An all-to-all bundles its small pieces if that spares each member a few messages to other hosts.
constexpr bool all_to_all_bundles(int64_t members, int64_t hosts) {
  return (members - hosts) * (hosts - 1) >= 3 * hosts;
}

}  // namespace weft
