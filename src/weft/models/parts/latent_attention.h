#pragma once

#include "weft/models/parts/part.h"
#include "weft/models/parts/rope_config.h"

namespace weft {

/// For Family::keys.
inline constexpr std::string_view latent_keys =
    "q_lora_rank kv_lora_rank qk_nope_head_dim qk_rope_head_dim qk_head_dim v_head_dim rope_interleave attention_bias";

/// DeepSeek's attention, whose keys and values come from one narrow vector for each token. Only the end of a query or a
/// key turns, and all heads share that end of the keys.
struct LatentAttention {
  explicit LatentAttention(const Config& config);

  Tensor operator()(ModelBuilder& m, Tensor x) const;

  /// `query_latent` is empty if the queries come straight from the input.
  Dims embed, query_latent, latent;
  int64_t heads, plain_size, turning_size, value_size;
  Dense narrowing, widening, output;
  /// Of the two narrow vectors.
  Norm norm = rms_norm_part(1e-6);
  Rotary rotary;
  double scale;
  float dropout;
};

}  // namespace weft
