#pragma once

#include <cstddef>

namespace weft {

/// From this size on, a transfer's result would not stay in any cache.
inline constexpr size_t uncached_bytes = 16 << 20;

/// Copies a block of a transfer of `total_bytes`. A large one bypasses the caches, which spares reading what it
/// overwrites; memcpy does that too, but judges by the block alone.
void copy_block(std::byte* to, const std::byte* from, size_t bytes, size_t total_bytes);

}  // namespace weft
