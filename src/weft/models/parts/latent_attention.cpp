#include "weft/models/parts/latent_attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"

namespace weft {

LatentAttention::LatentAttention(const Config& config)
    : embed(embed_dims(config)),
      latent{{"latent", config.count("kv_lora_rank", 512)}},
      heads(config.count("num_attention_heads", 128)),
      plain_size(config.count("qk_nope_head_dim", 128)),
      turning_size(config.count("qk_rope_head_dim", 64)),
      value_size(config.count("v_head_dim", 128)),
      narrowing(inner_dense(config)),
      widening(narrowing),
      output(output_dense(config)),
      scale(1 / std::sqrt(plain_size + turning_size)),
      dropout(config.probability("attention_dropout", 0)) {
  if (config.count("num_key_value_heads", heads) != heads)
    config.refuse_field("num_key_value_heads", "it must equal num_attention_heads");
  if (turning_size % 2 != 0) config.refuse_field("qk_rope_head_dim", "RoPE needs an even size");
  if (config.has("q_lora_rank") || !config.json().contains("q_lora_rank"))
    query_latent = {{"latent", config.count("q_lora_rank", 1536)}};
  narrowing.has_bias = output.has_bias = config.flag("attention_bias", false);
  rotary = Rotary(config, turning_size);
  rotary.pairs.are_adjacent = config.flag("rope_interleave", true);
  if (const Config rope = rope_parameters(config); rope.text("rope_type", "") != "default")
    scale *= std::pow(yarn_gain(rope.number("factor", 1), rope.number("mscale_all_dim", 0)), 2);
}

Tensor LatentAttention::operator()(ModelBuilder& m, Tensor x) const {
  const int64_t key_size = plain_size + turning_size;
  const Dim all{"heads", heads}, one{"group", 1};
  const Dims queries = {all, one, {"head_dim", key_size}}, turning = {{"head_dim", turning_size}};
  const Dims plain = {all, {"head_dim", plain_size}}, values = {all, {"head_dim", value_size}};

  Rotary query_rotary = rotary;
  query_rotary.pairs.first = plain_size;
  const Tensor q = query_rotary(
      m, query_latent.empty() ? widening(m, "self_attn.q_proj", x, embed, queries)
                              : widening(m, "self_attn.q_b_proj",
                                         norm(m, "self_attn.q_a_layernorm.",
                                              narrowing(m, "self_attn.q_a_proj", x, embed, query_latent), query_latent),
                                         query_latent, queries));

  const std::vector<FusedPart> narrow_parts = fuse({{"latent", latent}, {"rope", turning}}),
                               wide_parts = fuse({{"k", plain}, {"v", values}}, 1);
  const Tensor compressed =
      norm(m, "self_attn.kv_a_layernorm.",
           narrowing(m, "self_attn.kv_a_proj_with_mqa", x, embed, latent, narrow_parts[0]), latent);
  const Tensor key_end = rotary(m, narrowing(m, "self_attn.kv_a_proj_with_mqa", x, embed, turning, narrow_parts[1]));
  const Tensor key_start = widening(m, "self_attn.kv_b_proj", compressed, latent, plain, wide_parts[0]);
  const Tensor key_ends = ModelBuilder::name(broadcast(key_end, 2, {heads}), "self_attn.key_ends", {all, turning[0]});
  const Tensor k = concatenate(std::array{key_start, key_ends}, 3);
  const Tensor v = widening(m, "self_attn.kv_b_proj", compressed, latent, values, wide_parts[1]);

  // Attention's kernels take one head size. Zeros fill the smaller one.
  const auto resized = [](Tensor y, int64_t size) {
    return y.shape().back() == size ? y : narrow(y, y.rank() - 1, 0, size);
  };
  const int64_t size = std::max(key_size, value_size);
  const Tensor wide_q = resized(q, size), wide_k = resized(k, size), wide_v = resized(v, size);
  const Tensor mixed = m.attend(wide_q, wide_k, wide_v, static_cast<float>(scale), dropout);
  return output(m, "self_attn.o_proj", resized(mixed, value_size), {all, one, values[1]}, embed);
}

}  // namespace weft
