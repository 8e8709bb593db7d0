#include "weft/models/parts/gemma.h"

#include <cmath>

#include "weft/ops/map.h"

namespace weft {

Decoder gemma_decoder(const Config& config) {
  if (config.flag("use_bidirectional_attention", false))
    config.refuse_field("use_bidirectional_attention", "Weft trains only causal models");
  Decoder decoder(config);
  decoder.norm = offset_norm_part(config.number("rms_norm_eps", 1e-6));
  decoder.after_embedding = [](ModelBuilder& /*m*/, Tensor x) { return x * std::sqrt(x.shape().back()); };
  decoder.cap_logits();
  return decoder;
}

SelfAttention gemma_attention(const Config& config, int64_t window) {
  SelfAttention attention(config);
  attention.qkv.has_bias = attention.output.has_bias = config.flag("attention_bias", false);
  attention.scale = 1 / std::sqrt(config.count("query_pre_attn_scalar", 256));
  attention.window = window;
  return attention;
}

void add_gemma_layer(Decoder& decoder, const SelfAttention& attention) {
  Mlp mlp(decoder.config);
  mlp.activation = decoder.config.activation("hidden_activation", "gelu_pytorch_tanh");
  decoder.layers.push_back(
      {decoder.residual("input_layernorm", decoder.then_norm(attention, "post_attention_layernorm")),
       decoder.residual("pre_feedforward_layernorm", decoder.then_norm(mlp, "post_feedforward_layernorm"))});
}

}  // namespace weft
