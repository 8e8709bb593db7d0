// Adding floats to the sums of base/binned.h, and rounding those.
#if defined(WEFT_SIMD_BINNED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_BINNED_INL
#undef WEFT_SIMD_BINNED_INL
#else
#define WEFT_SIMD_BINNED_INL
#endif

#include <cmath>

#include "weft/base/binned.h"
#include "weft/device/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;
using IntegerVec = hn::Vec<Integers>;

HWY_INLINE IntegerVec integer(int32_t value) { return hn::Set(Integers(), value); }
HWY_INLINE Vec power_of_two(IntegerVec biased) { return hn::BitCast(Floats(), hn::ShiftLeft<23>(biased)); }

/// A vector of Binned.
struct BinnedVec {
  WordVec high, low;

  HWY_INLINE void read(const Binned* from, int64_t count) {
    Binned padded[lanes];
    if (count < lanes) from = std::copy_n(from, count, padded) - count;
    hn::LoadInterleaved2(Words(), reinterpret_cast<const uint32_t*>(from), high, low);
  }
  HWY_INLINE void write(Binned* to, int64_t count) const {
    Binned padded[lanes];
    hn::StoreInterleaved2(high, low, Words(), reinterpret_cast<uint32_t*>(count < lanes ? padded : to));
    if (count < lanes) std::copy_n(padded, count, to);
  }
  HWY_INLINE IntegerVec bin() const {
    const WordVec mask = hn::Set(Words(), Binned::bin_mask);
    return hn::BitCast(Integers(), hn::Or(hn::ShiftLeft<2>(hn::And(high, mask)), hn::And(low, mask)));
  }
};

inline void add_binned(FloatsIn terms, int digit_bits, bool is_first, Binned* sums, int64_t n) {
  const IntegerVec bits = integer(digit_bits), reciprocal = integer((1 << 16) / digit_bits + 1);
  const Vec radix = splat(static_cast<float>(1 << digit_bits));
  const WordVec mask = hn::Set(Words(), Binned::bin_mask);
  for_chunks(0, n, [&](Chunk at) WEFT_LAMBDA {
    const Vec x = at(terms);
    BinnedVec sum{hn::Zero(Words()), hn::Zero(Words())};
    if (!is_first) sum.read(sums + at.start, at.count);

    // A term's bin is the lowest above which its digits round to 0.
    const IntegerVec exponent = hn::ShiftRight<23>(hn::BitCast(Integers(), hn::Abs(x))), before = sum.bin();
    const IntegerVec own = hn::ShiftRight<16>((exponent - integer(Binned::first_exponent - 1)) * reciprocal);
    const IntegerVec bin = hn::IfThenElse(exponent < integer(Binned::overflow_exponent), hn::Max(own, before),
                                          integer(Binned::overflow_bin));
    const Vec units = x * power_of_two(integer(254 - Binned::first_exponent) - bin * bits);
    const IntegerVec high = hn::NearestInt(units),
                     low = hn::NearestInt((units - hn::ConvertTo(Floats(), high)) * radix);

    const auto stays = hn::RebindMask(Words(), bin == before),
               rises = hn::RebindMask(Words(), bin == before + integer(1));
    const WordVec number = hn::BitCast(Words(), bin);
    const auto added = [&](WordVec total, IntegerVec digit, WordVec two_bits) WEFT_LAMBDA {
      return hn::Or(hn::AndNot(mask, total), two_bits) + hn::ShiftLeft<2>(hn::BitCast(Words(), digit));
    };
    sum.low = added(hn::IfThenElse(stays, sum.low, hn::IfThenElseZero(rises, sum.high)), low, hn::And(number, mask));
    sum.high = added(hn::IfThenElseZero(stays, sum.high), high, hn::ShiftRight<2>(number));
    sum.write(sums + at.start, at.count);
  });
}

inline void round_binned(const Binned* sums, int digit_bits, FloatsOut out, int64_t n) {
  const Vec low_unit = splat(1 / static_cast<float>(1 << digit_bits));
  for_chunks(0, n, [&](Chunk at) WEFT_LAMBDA {
    at.fetch_ahead(sums, sums + lanes / 2);
    BinnedVec sum{hn::Zero(Words()), hn::Zero(Words())};
    sum.read(sums + at.start, at.count);
    const auto total = [&](WordVec word) WEFT_LAMBDA {
      return hn::ConvertTo(Floats(), hn::ShiftRight<2>(hn::BitCast(Integers(), word)));
    };
    const Vec unit = power_of_two(integer(Binned::first_exponent) + sum.bin() * integer(digit_bits));
    at.put(out, hn::IfThenElse(hn::RebindMask(Floats(), sum.bin() == integer(Binned::overflow_bin)), splat(NAN),
                               hn::MulAdd(total(sum.low), low_unit, total(sum.high)) * unit));
  });
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
