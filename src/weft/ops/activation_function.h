// Apart from the ops, so that GPU kernels need not include the graph.
#pragma once

#include <cstdint>

namespace weft {

/// `gelu` is the exact form, with erf; `gelu_tanh` is GPT-2's approximation.
/// `clamped_silu` is gpt-oss's: m · sigmoid(1.702 m), where m is x but at most `gate_limit`.
enum class Activation : uint8_t { silu, gelu, gelu_tanh, relu, clamped_silu, squared_relu };

inline constexpr float gate_limit = 7, gate_steepness = 1.702F;

}  // namespace weft
