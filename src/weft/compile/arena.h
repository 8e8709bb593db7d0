#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace weft {

/// A cache line, and the widest vector.
inline constexpr size_t arena_alignment = 64;

constexpr size_t aligned_size(size_t bytes) {
  return (bytes + arena_alignment - 1) / arena_alignment * arena_alignment;
}

/// Memory that is needed from instruction `first` to instruction `last`, both included.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct Placement {
  std::vector<size_t> offsets;
  size_t total_bytes = 0;
};

/// The most that is needed at once, which no placement can go below.
size_t most_live_at_once(std::span<const Lifetime> lifetimes);

// Both give offsets such that no two lifetimes that overlap in time overlap in memory.

/// For a block's values. Saved activations nest: the earlier one is made, the later it is read. Taking the longest
/// first stacks them without gaps, and the short-lived fill in above.
Placement place_longest_first(std::span<const Lifetime> lifetimes);

/// For slots, which come in the order of their start, and in few sizes. If there is one size, nothing is lost.
Placement place_as_they_come(std::span<const Lifetime> lifetimes);

}  // namespace weft
