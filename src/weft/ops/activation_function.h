// Apart from the ops, so that GPU kernels need not include the graph.
#pragma once

#include <cstdint>

namespace weft {

/// `gelu` is the exact form, with erf; `gelu_tanh` is GPT-2's approximation.
enum class Activation : uint8_t { silu, gelu, gelu_tanh, relu };

}  // namespace weft
