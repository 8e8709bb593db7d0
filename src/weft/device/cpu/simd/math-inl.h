// Functions of one vector.
#if defined(WEFT_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_MATH_INL
#undef WEFT_SIMD_MATH_INL
#else
#define WEFT_SIMD_MATH_INL
#endif

#include <numbers>

#include "weft/device/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

/// Coefficients come highest power first.
template <size_t count>
HWY_INLINE Vec polynomial(Vec x, const float (&coefficients)[count]) {
  Vec value = splat(coefficients[0]);
  WEFT_UNROLLED for (size_t i = 1; i < count; ++i) value = hn::MulAdd(value, x, splat(coefficients[i]));
  return value;
}

/// exp(x) for x up to about 0, which is all that softmax and sigmoid need. −inf gives 0, and NaN stays NaN.
HWY_INLINE Vec exp_nonpositive(Vec x) {
  // Adding 1.5 · 2^23 rounds to an integer and leaves it in the low bits; 127 is the bias of an exponent.
  const Vec rounder = splat(0x1.8p23f + 127);
  const Vec log2e = splat(std::numbers::log2e_v<float>);
  const Vec rounded = hn::MulAdd(x, log2e, rounder);
  const Vec fraction = hn::MulSub(x, log2e, rounded - rounder);
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), rounded)));
  // A minimax fit of 2^f on [−½, ½], with a relative error below 1e-7.
  const Vec result =
      power * polynomial(fraction, {1.32647715e-3f, 9.67152844e-3f, 5.55073378e-2f, 0.240222418f, 0.693146977f, 1.0f});
  return hn::IfThenZeroElse(x < splat(-87.0f), result);
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zero(), small, splat(1)) / (splat(1) + small);
}

/// The function of this name in draws.h, for a vector.
HWY_INLINE Vec dropout_factor(DropoutRule rule, WordVec row_key, WordVec column) {
  WordVec bits = row_key + column * hn::Set(Words(), dropout_hash::column_step);
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits)) * hn::Set(Words(), dropout_hash::first_factor);
  bits = hn::Xor(bits, hn::ShiftRight<13>(bits)) * hn::Set(Words(), dropout_hash::second_factor);
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits));
  const auto dropped = hn::RebindMask(Floats(), bits < hn::Set(Words(), rule.threshold));
  return hn::IfThenZeroElse(dropped, splat(rule.kept_scale));
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
