#include "weft/data/sampler.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "weft/base/random.h"

namespace weft {
namespace {

/// A Feistel network: for any key, a permutation of the numbers of 2 · `half_bits` bits.
uint64_t permute(uint64_t value, int half_bits, uint64_t key) {
  constexpr int rounds = 8;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t left = value >> half_bits;
  uint64_t right = value & mask;
  for (int round = 0; round < rounds; ++round) {
    left = std::exchange(right, left ^ (random_bits(key, right * rounds + round) & mask));
  }
  return left << half_bits | right;
}

}  // namespace

int64_t SampleOrder::at(int64_t position) const {
  auto sample = static_cast<uint64_t>(position % count);
  if (!shuffle) return static_cast<int64_t>(sample);
  constexpr uint64_t purpose = 0x73616d706c6573;  // Keeps these draws apart from the seed's other uses.
  const uint64_t key = random_bits(random_bits(seed, purpose), position / count);
  // Halves of under 3 bits mix poorly.
  const int half_bits = std::max(3, static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)) + 1) / 2);
  // Following the permutation's cycle until it is back in range gives a permutation of that range.
  do {
    sample = permute(sample, half_bits, key);
  } while (sample >= count);
  return static_cast<int64_t>(sample);
}

}  // namespace weft
