// What hybrid models have in place of attention.
#pragma once

#include "weft/models/parts/part.h"

namespace weft {

/// A causal convolution of each channel.
struct ShortConvolution {
  ShortConvolution(std::string module, const Config& config, const std::string& taps_key, int64_t taps, bool has_bias);

  Tensor operator()(ModelBuilder& m, Tensor x, const Dims& channels, const FusedPart& part = {}) const;

  std::string module;
  int64_t taps;
  bool has_bias;
};

/// The heads of a recurrence. Each head of keys and queries serves a group of value heads.
struct StateHeads {
  Dims keys;    // [state_heads, key_dim]
  Dims gates;   // [state_heads, state_group]
  Dims values;  // [state_heads, state_group, value_dim]
};

/// Qwen3.5's and Qwen3-Next's linear attention.
struct GatedDeltaNet {
  /// With `is_by_heads`, files hold q, k, v and z as one matrix, head by head, and b and a likewise.
  GatedDeltaNet(const Config& config, bool is_by_heads);

  Tensor operator()(ModelBuilder& m, Tensor x) const;

  Dims embed;
  StateHeads heads;
  ShortConvolution convolution;
  Dense inner, output;
  Activation activation;
  Norm norm;
  bool is_by_heads;
};

struct Mamba2 {
  /// `width` is that of all heads together.
  Mamba2(const Config& config, int64_t width);
  /// With the width that mamba_expand gives.
  explicit Mamba2(const Config& config);

  Tensor operator()(ModelBuilder& m, Tensor x) const;

  Dims embed;
  StateHeads heads;
  ShortConvolution convolution;
  Dense inner, output;
  Activation activation;
  Norm norm;
};

}  // namespace weft
