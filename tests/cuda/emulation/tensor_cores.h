// ldmatrix, mma.sync and cp.async for the host, with the lanes' shares as the PTX manual gives them. Only
// attention/tensor_cores.cuh includes this.
#pragma once

#include <array>
#include <cstring>
#include <vector>

namespace weft::cuda {

template <bool transposed>
Squares load_squares(const uint16_t* row, WEFT_CALLER) {
  // The bytes are read now: once a lane is past the instruction, it may overwrite them.
  const auto own = __builtin_bit_cast(std::array<uint16_t, 8>, *aligned_as<const uint4>(row, file, line));
  const std::array<uint16_t, 8>* const rows = exchange_in_warp(all_lanes, own, file, line);
  const int g = emulation::lane() / 4, t = emulation::lane() % 4;
  Squares squares{};
  for (int square = 0; square < 4; ++square) {
    for (int half = 0; half < 2; ++half) {
      const uint32_t bits = transposed ? rows[8 * square + 2 * t + half][g] : rows[8 * square + g][2 * t + half];
      squares.pairs[square] |= bits << 16 * half;
    }
  }
  return squares;
}

inline void multiply_squares(float (&sums)[4], const Squares& a, uint32_t b_left, uint32_t b_right, WEFT_CALLER) {
  struct Registers {
    Squares a;
    uint32_t b[2];
  };
  const Registers* const lanes = exchange_in_warp(all_lanes, Registers{a, {b_left, b_right}}, file, line);
  const auto element = [](uint32_t pair, int k) {
    return __uint_as_float(k % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  };
  for (int i = 0; i < 4; ++i) {
    const int row = emulation::lane() / 4 + i / 2 * 8, column = emulation::lane() % 4 * 2 + i % 2;
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k) {
      sums[i] += element(lanes[row % 8 * 4 + k % 8 / 2].a.pairs[row / 8 + k / 8 * 2], k) *
                 element(lanes[column * 4 + k % 8 / 2].b[k / 8], k);
    }
  }
}

namespace emulation {

/// The running thread's copies, which are put off for as long as they may be.
inline std::vector<std::pair<uint4*, const uint4*>>& started_copies() {
  static std::array<std::vector<std::pair<uint4*, const uint4*>>, 1024> of_threads;
  return of_threads[threadIdx.x];
}

}  // namespace emulation

inline void start_copy(void* to, const void* from, WEFT_CALLER) {
  std::memset(aligned_as<uint4>(to, file, line), 0xff, sizeof(uint4));
  emulation::started_copies().emplace_back(static_cast<uint4*>(to), aligned_as<const uint4>(from, file, line));
}

inline void finish_copies() {
  for (const auto& [to, from] : emulation::started_copies()) *to = *from;
  emulation::started_copies().clear();
}

}  // namespace weft::cuda
