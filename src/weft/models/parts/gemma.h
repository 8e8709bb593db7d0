// What Gemma 2 and Gemma 3 have in common.
#pragma once

#include "weft/models/parts/decoder.h"

namespace weft {

/// It has no layers yet.
Decoder gemma_decoder(const Config& config);
/// Has the biases and the scale of the config.
SelfAttention gemma_attention(const Config& config, int64_t window);
/// Attention and an MLP, each with norms on both sides.
void add_gemma_layer(Decoder& decoder, const SelfAttention& attention);

}  // namespace weft
