// Counter-based random numbers: a draw is a pure function of a key and an index, so it does not matter which rank or
// thread makes it, or in which order.
#pragma once

#include <cstdint>

namespace weft {

/// 64 random bits: element `index` of the SplitMix64 sequence that `key` selects. Also derives one key from another.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  const auto scramble = [](uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return scramble(scramble(key + golden_ratio) + (index + 1) * golden_ratio);
}

/// Uniform in [0, 1).
constexpr double random_uniform(uint64_t key, uint64_t index) {
  return static_cast<double>(random_bits(key, index) >> 11) * 0x1p-53;
}

}  // namespace weft
