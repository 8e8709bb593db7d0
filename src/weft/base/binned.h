// A sum of floats in 64 bits whose value does not depend on the order of its terms (Demmel and Nguyen, 2015).
//
// The range of floats is cut into bins of `digit_bits` bits, at places that no data moves. A term is written as one
// signed digit for each bin. The sum keeps the totals of the digits in two bins, without carries: the bin of its
// largest term, and the one below. A larger term drops the lower total, just as it would have dropped those digits had
// it come first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace weft {

/// Each word has a signed total of 30 bits, above two bits of the upper bin's number. All bits clear is 0.
struct Binned {
  uint32_t high = 0, low = 0;

  static constexpr uint32_t bin_mask = 3;
  /// Stands for NaN. A term gets it if it is not below 2^64, whose square no float holds.
  static constexpr int32_t overflow_bin = 15, overflow_exponent = 127 + 64;
  /// The digits of bin 0 count units of 2^-100. This is that number's biased exponent.
  static constexpr int32_t first_exponent = 127 - 100;
  /// With fewer, the bins would not reach 2^64.
  static constexpr int least_digit_bits = 12;

  /// The most with which so many terms cannot overflow a total. A term keeps that many bits of the largest, or more.
  static constexpr int digit_bits(int64_t terms) {
    return std::min(24, 30 - static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))));
  }

  constexpr uint32_t bin() const { return (high & bin_mask) << 2 | (low & bin_mask); }

  friend constexpr Binned operator+(Binned a, Binned b) {
    if (a.bin() < b.bin()) std::swap(a, b);
    if (a.bin() == b.bin()) return {a.high + (b.high & ~bin_mask), a.low + (b.low & ~bin_mask)};
    return a.bin() == b.bin() + 1 ? Binned{a.high, a.low + (b.high & ~bin_mask)} : a;
  }
  bool operator==(const Binned&) const = default;
};

}  // namespace weft
