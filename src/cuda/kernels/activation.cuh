#pragma once

#include <numbers>

#include "cuda/kernels/floats.cuh"
#include "weft/ops/activation_function.h"

namespace weft::cuda {

/// An activation function's value and derivative.
template <int N>
struct Activated {
  Pack<N> value, slope;
};

/// Every activation is x · gate(x).
struct Gate {
  float value, slope;
};

/// Built on exp(−|argument|), so that nothing overflows or cancels.
__device__ inline Gate logistic_gate(float argument, float argument_slope) {
  const float small = __expf(-fabsf(argument)), large = __fdividef(1, 1 + small);
  return {argument < 0 ? small * large : large, small * large * large * argument_slope};
}

__device__ inline Gate normal_gate(float x) {
  constexpr float root_half = 1 / std::numbers::sqrt2_v<float>;
  return {0.5f + 0.5f * erff(x * root_half), __expf(-0.5f * x * x) * (root_half * std::numbers::inv_sqrtpi_v<float>)};
}

/// (1 + tanh u) / 2 is sigmoid(2u), where u = sqrt(2 / π) · (x + 0.044715 x³).
__device__ inline Gate tanh_gate(float x) {
  constexpr auto linear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float cubic = linear * 0.044715f;
  return logistic_gate(x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
}

__device__ inline Gate clamped_gate(float x) {
  const Gate below = logistic_gate((x > gate_limit ? gate_limit : x) * gate_steepness, gate_steepness);
  const float above = __fdividef(below.value * gate_limit, x);
  return x > gate_limit ? Gate{above, __fdividef(-above, x)} : below;
}

template <int N>
__device__ Activated<N> activated(Activation function, const Pack<N>& x) {
  const auto with = [&](auto gate_of) {
    Activated<N> result;
    for (int i = 0; i < N; ++i) {
      const Gate gate = gate_of(x[i]);
      result.value[i] = x[i] * gate.value;
      result.slope[i] = gate.value + x[i] * gate.slope;
    }
    return result;
  };
  switch (function) {
    case Activation::silu: return with([](float v) { return logistic_gate(v, 1); });
    case Activation::gelu: return with([](float v) { return normal_gate(v); });
    case Activation::gelu_tanh: return with([](float v) { return tanh_gate(v); });
    case Activation::clamped_silu: return with([](float v) { return clamped_gate(v); });
    case Activation::squared_relu: return with([](float v) { return v > 0 ? Gate{v, 1} : Gate{0, 0}; });
    case Activation::relu: break;
  }
  return with([](float v) { return Gate{v > 0 ? 1.0f : 0.0f, 0}; });
}

}  // namespace weft::cuda
