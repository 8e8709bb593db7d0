// Gemma 3's text model: norms on both sides of each part, and local layers between global ones.
#include <nlohmann/json.hpp>

#include "weft/models/parts/gemma.h"
#include "weft/models/parts/layer_types.h"
#include "weft/models/parts/rope_config.h"

namespace weft {
namespace {

Model make_gemma3(const Config& given) {
  const Config config = given.with_defaults(R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
      "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
      "max_position_embeddings": 131072, "sliding_window": 4096, "tie_word_embeddings": true})");
  if (config.has("attn_logit_softcapping"))
    config.refuse_field("attn_logit_softcapping", "Gemma 3 has none; remove it");
  const Config global = with_rope_of(config, "full_attention", "rope_theta", 1e6);
  const Config local = with_rope_of(config, "sliding_attention", "rope_local_base_freq", 1e4);

  Decoder decoder = gemma_decoder(global);
  decoder.config = with_rope_by_kind(global.with_number("rope_local_base_freq", local.number("rope_theta")), local);
  const auto slides = [period = config.count("sliding_window_pattern", 6)](int64_t layer) {
    return (layer + 1) % period != 0;
  };
  for (const int64_t window : layer_windows(config, decoder.layer_count, config.count("sliding_window", 0), slides)) {
    SelfAttention attention = gemma_attention(window > 0 ? local : global, window);
    attention.head_norm = decoder.norm;
    add_gemma_layer(decoder, attention);
  }
  return decoder.model();
}

}  // namespace

extern const Family gemma3_family{
    "gemma3_text",
    "Gemma3ForCausalLM",
    make_gemma3,
    {decoder_keys,
     "hidden_activation attention_bias query_pre_attn_scalar sliding_window sliding_window_pattern layer_types "
     "rope_local_base_freq final_logit_softcapping use_bidirectional_attention cache_implementation"},
    "intermediate_size num_key_value_heads head_dim query_pre_attn_scalar"};

}  // namespace weft
