// Two families whose MLP has no gate, and by default a squared ReLU. Arcee is otherwise Llama. Nemotron also has
// partial RoPE, and a LayerNorm whose weight is an offset from 1.
#include "weft/models/parts/decoder.h"
#include "weft/ops/map.h"
#include "weft/ops/norm.h"

namespace weft {
namespace {

Model with_ungated_layers(Decoder decoder, const Config& config, SelfAttention attention) {
  attention.qkv.has_bias = attention.output.has_bias = config.flag("attention_bias", false);
  Mlp mlp(config);
  mlp.is_gated = false;
  mlp.inner.has_bias = mlp.output.has_bias = config.flag("mlp_bias", false);
  for (int64_t layer = 0; layer < decoder.layer_count; ++layer) decoder.add_layer(attention, mlp);
  return decoder.model();
}

Model make_arcee(const Config& given) {
  const Config config = given.with_defaults(R"({"hidden_size": 2560, "intermediate_size": 18432, "hidden_act": "relu2",
      "max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  return with_ungated_layers(Decoder(config), config, SelfAttention(config));
}

Model make_nemotron(const Config& given) {
  Config config = given.with_defaults(R"({"vocab_size": 256000, "hidden_size": 6144, "intermediate_size": 24576,
      "num_attention_heads": 48, "hidden_act": "relu2", "max_position_embeddings": 4096, "initializer_range": 0.0134})");
  const double share = rope_parameters(config).number("partial_rotary_factor", 0.5);
  config = config.with_number("partial_rotary_factor", config.number("partial_rotary_factor", share));
  // Transformers has no default for it.
  config = config.with_count("num_key_value_heads",
                             config.count("num_key_value_heads", config.count("num_attention_heads", 48)));
  Decoder decoder(config);
  decoder.norm = [epsilon = static_cast<float>(config.number("norm_eps", 1e-5))](
                     ModelBuilder& m, const std::string& prefix, Tensor x, const Dims& last) {
    const Tensor weight = map(Function::to_f32, {m.vector(prefix + "weight", last, 0)}) + 1;
    return layer_norm(x, weight, m.vector(prefix + "bias", last, 0), epsilon);
  };
  return with_ungated_layers(decoder, config, SelfAttention(config, SelfAttention::Turning::as_configured));
}

}  // namespace

extern const Family arcee_family{
    "arcee", "ArceeForCausalLM", make_arcee, {decoder_keys, "attention_bias mlp_bias"}, "intermediate_size"};
extern const Family nemotron_family{"nemotron",
                                    "NemotronForCausalLM",
                                    make_nemotron,
                                    {decoder_keys, "attention_bias mlp_bias norm_eps"},
                                    "intermediate_size"};

}  // namespace weft
