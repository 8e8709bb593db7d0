#include <fmt/core.h>

#include <cmath>

#include "weft/models/model.h"
#include "weft/models/rope_config.h"
#include "weft/ops/attention.h"
#include "weft/ops/embedding.h"
#include "weft/ops/linear.h"
#include "weft/ops/norm.h"
#include "weft/ops/rope.h"

namespace weft {
namespace {

struct Llama {
  Dims vocab, embed, mlp;
  Dims kv_heads;     // [heads, head_dim]
  Dims query_heads;  // [heads, group, head_dim]: each KV head serves a group of query heads
  int64_t layers;
  std::vector<double> frequencies;
  Activation activation;
  float epsilon, deviation, attention_dropout;
  bool attention_bias, mlp_bias, tied;
  int64_t padding_id;

  Tensor project(ModelBuilder& m, const std::string& name, Tensor x, const Dims& in, const Dims& out, bool bias) const {
    const Tensor y = linear(x, m.matrix(name + ".weight", out, in, deviation), in.size());
    return ModelBuilder::name(bias ? add_bias(y, m.vector(name + ".bias", out, 0)) : y, name, out);
  }

  Tensor norm(ModelBuilder& m, const std::string& weight, Tensor x) const {
    return rms_norm(x, m.vector(weight, embed, 1), epsilon);
  }

  Tensor attend(ModelBuilder& m, Tensor x, Tensor angles) const {
    const Tensor q = rope(project(m, "self_attn.q_proj", x, embed, query_heads, attention_bias), angles);
    const Tensor k = rope(project(m, "self_attn.k_proj", x, embed, kv_heads, attention_bias), angles);
    const Tensor v = project(m, "self_attn.v_proj", x, embed, kv_heads, attention_bias);
    const auto scale = static_cast<float>(1 / std::sqrt(kv_heads.back().size));
    const Tensor mixed = m.attend(q, k, v, scale, attention_dropout);
    return project(m, "self_attn.o_proj", mixed, query_heads, embed, attention_bias);
  }

  Tensor feed_forward(ModelBuilder& m, Tensor x) const {
    const Tensor gate = project(m, "mlp.gate_proj", x, embed, mlp, mlp_bias);
    const Tensor up = project(m, "mlp.up_proj", x, embed, mlp, mlp_bias);
    return project(m, "mlp.down_proj", gated(activation, gate, up), mlp, embed, mlp_bias);
  }

  ModelOutput operator()(ModelBuilder& m) const {
    m.enter("model.embed_tokens");
    const Tensor table = m.matrix("weight", vocab, embed, deviation);
    Tensor x = ModelBuilder::name(embedding(m.tokens(), table, padding_id), "output", embed);
    const Tensor angles = rope_angles(m.positions(), frequencies);
    for (int64_t layer = 0; layer < layers; ++layer) {
      m.enter(fmt::format("model.layers.{}", layer));
      x = x + attend(m, norm(m, "input_layernorm.weight", x), angles);
      x = x + feed_forward(m, norm(m, "post_attention_layernorm.weight", x));
    }
    m.enter("model.norm");
    x = norm(m, "weight", x);
    m.enter("lm_head");
    return {x, tied ? table : m.matrix("weight", vocab, embed, deviation)};
  }
};

int64_t padding_id_of(const Config& config, int64_t vocab) {
  const std::vector<int32_t> ids = config.ids("pad_token_id");
  if (ids.empty()) return -1;
  if (ids[0] >= vocab || ids[0] < -vocab) config.refuse_field("pad_token_id", "it must be below vocab_size");
  return ids[0] < 0 ? ids[0] + vocab : ids[0];
}

}  // namespace

Model make_llama(const Config& config) {
  const int64_t vocab = config.count("vocab_size", 32000);
  const int64_t embed = config.count("hidden_size", 4096);
  const int64_t heads = config.count("num_attention_heads", 32);
  const int64_t kv_heads = config.count("num_key_value_heads", heads);
  const int64_t head_dim = config.count("head_dim", embed / heads);
  if (heads % kv_heads != 0) config.refuse_field("num_key_value_heads", "it must divide num_attention_heads");
  if (head_dim % 2 != 0 || head_dim == 0) {
    config.refuse_field("head_dim", fmt::format("RoPE needs an even head size, not {}", head_dim));
  }
  const Llama llama{
      .vocab = {{"vocab", vocab}},
      .embed = {{"embed", embed}},
      .mlp = {{"mlp", config.count("intermediate_size", 11008)}},
      .kv_heads = {{"heads", kv_heads}, {"head_dim", head_dim}},
      .query_heads = {{"heads", kv_heads}, {"group", heads / kv_heads}, {"head_dim", head_dim}},
      .layers = config.layer_count("num_hidden_layers", 32),
      .frequencies = rope_frequencies(config, head_dim),
      .activation = config.activation("hidden_act", "silu"),
      .epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6)),
      .deviation = static_cast<float>(config.number("initializer_range", 0.02)),
      .attention_dropout = config.probability("attention_dropout", 0),
      .attention_bias = config.flag("attention_bias", false),
      .mlp_bias = config.flag("mlp_bias", false),
      .tied = config.flag("tie_word_embeddings", false),
      .padding_id = padding_id_of(config, vocab),
  };
  return {.config = with_both_rope_forms(config),
          .base_prefix = "model.",
          .embedding_name = "model.embed_tokens.weight",
          .tied = llama.tied,
          .vocab = vocab,
          .max_positions = config.count("max_position_embeddings", 2048),
          .dropout_keys = {"attention_dropout"},
          .forward = llama};
}

}  // namespace weft
