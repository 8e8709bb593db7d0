#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

/// XXH3, which is the same on every machine and in every release.
uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0);

}  // namespace weft
