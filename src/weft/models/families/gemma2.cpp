// Gemma 2: norms on both sides of each part, soft caps, and a window in every other layer.
#include "weft/models/parts/gemma.h"
#include "weft/models/parts/layer_types.h"

namespace weft {
namespace {

Model make_gemma2(const Config& given) {
  const Config config = given.with_defaults(R"({"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
      "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
      "max_position_embeddings": 8192, "sliding_window": 4096, "tie_word_embeddings": true,
      "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0})");
  Decoder decoder = gemma_decoder(config);
  for (const int64_t window : layer_windows(config, decoder.layer_count, config.count("sliding_window", 0),
                                            [](int64_t layer) { return layer % 2 == 0; })) {
    SelfAttention attention = gemma_attention(config, window);
    attention.cap = config.number("attn_logit_softcapping", 0);
    add_gemma_layer(decoder, attention);
  }
  return decoder.model();
}

}  // namespace

extern const Family gemma2_family{
    "gemma2",
    "Gemma2ForCausalLM",
    make_gemma2,
    {decoder_keys,
     "hidden_activation attention_bias query_pre_attn_scalar sliding_window layer_types final_logit_softcapping "
     "attn_logit_softcapping use_bidirectional_attention cache_implementation"},
    "intermediate_size num_key_value_heads head_dim query_pre_attn_scalar"};

}  // namespace weft
