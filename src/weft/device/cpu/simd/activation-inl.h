// Activation functions and their derivatives.
#if defined(WEFT_SIMD_ACTIVATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_ACTIVATION_INL
#undef WEFT_SIMD_ACTIVATION_INL
#else
#define WEFT_SIMD_ACTIVATION_INL
#endif

#include <numbers>

#include "weft/device/cpu/simd/math-inl.h"
#include "weft/ops/activation.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

/// Every activation is x · gate(x), so its derivative is gate + x · slope.
struct Gate {
  Vec value, slope;
};

HWY_INLINE Gate logistic_gate(Vec argument, Vec argument_slope) {
  const Vec value = sigmoid(argument);
  return {value, hn::NegMulAdd(value, value, value) * argument_slope};
}

/// The normal distribution function, by Abramowitz and Stegun 7.1.26. The absolute error is about 1e-7.
HWY_INLINE Gate normal_gate(Vec x) {
  constexpr float root_half = 1 / std::numbers::sqrt2_v<float>;
  const Vec bell = exp_nonpositive(splat(-0.5f) * x * x);
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911f * root_half), splat(1));
  const Vec series = polynomial(t, {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f});
  const Vec tail = splat(0.5f) * t * series * bell;
  return {hn::IfThenElse(x < zero(), tail, splat(1) - tail),
          bell * splat(root_half * std::numbers::inv_sqrtpi_v<float>)};
}

/// (1 + tanh u) / 2 is sigmoid(2u), where u = sqrt(2 / π) · (x + 0.044715 x³).
HWY_INLINE Gate tanh_gate(Vec x) {
  constexpr auto linear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float cubic = linear * 0.044715f;
  return logistic_gate(x * polynomial(x * x, {cubic, linear}), polynomial(x * x, {3 * cubic, linear}));
}

HWY_INLINE Gate clamped_gate(Vec x) {
  const auto is_over = x > splat(gate_limit);
  const Gate below =
      logistic_gate(hn::IfThenElse(is_over, splat(gate_limit), x) * splat(gate_steepness), splat(gate_steepness));
  const Vec above = below.value * splat(gate_limit) / x;
  return {hn::IfThenElse(is_over, above, below.value), hn::IfThenElse(is_over, hn::Neg(above) / x, below.slope)};
}

/// Calls `body` with the gate function of `f`, so that each has a loop of its own.
template <typename Body>
HWY_INLINE void with_gate(Activation f, const Body& body) {
  switch (f) {
    case Activation::silu: return body([](Vec x) WEFT_LAMBDA { return logistic_gate(x, splat(1)); });
    case Activation::gelu: return body([](Vec x) WEFT_LAMBDA { return normal_gate(x); });
    case Activation::gelu_tanh: return body([](Vec x) WEFT_LAMBDA { return tanh_gate(x); });
    case Activation::clamped_silu: return body([](Vec x) WEFT_LAMBDA { return clamped_gate(x); });
    case Activation::squared_relu:
      return body([](Vec x) WEFT_LAMBDA {
        return Gate{hn::IfThenElseZero(x > zero(), x), hn::IfThenElseZero(x > zero(), splat(1))};
      });
    case Activation::relu:
      return body([](Vec x) WEFT_LAMBDA { return Gate{hn::IfThenElseZero(x > zero(), splat(1)), zero()}; });
  }
}

template <typename T>
void activate(Activation f, In<T> x, In<T> up, Out<T> out, int64_t n) {
  with_gate(f, [&](auto gate_of) WEFT_LAMBDA {
    for_chunks(0, n, [&](Chunk at) WEFT_LAMBDA {
      const Vec y = at(x) * gate_of(at(x)).value;
      at.put(out, up ? y * at(up) : y);
    });
  });
}

template <typename T>
void activate_grad(Activation f, In<T> x, In<T> up, In<T> dy, Out<T> dx, Out<T> dup, int64_t n) {
  with_gate(f, [&](auto gate_of) WEFT_LAMBDA {
    for_chunks(0, n, [&](Chunk at) WEFT_LAMBDA {
      const Vec input = at(x), gradient = at(dy);
      const Gate gate = gate_of(input);
      const Vec inner = up ? gradient * at(up) : gradient;
      at.put(dx, inner * hn::MulAdd(input, gate.slope, gate.value));
      if (up) at.put(dup, gradient * input * gate.value);
    });
  });
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
