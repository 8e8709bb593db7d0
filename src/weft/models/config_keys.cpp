#include "weft/models/config_keys.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "weft/base/error.h"
#include "weft/models/model.h"

namespace weft {
namespace {

constexpr std::string_view keys_of_any =
    "model_type architectures auto_map torch_dtype dtype transformers_version vocab_size tie_word_embeddings "
    "initializer_range bos_token_id eos_token_id pad_token_id unk_token_id sep_token_id use_cache is_causal is_decoder "
    "is_encoder_decoder add_cross_attention pruned_heads return_dict output_attentions output_hidden_states id2label "
    "label2id task_specific_params tokenizer_class attn_implementation quantization_config hidden_size "
    "num_hidden_layers num_attention_heads max_position_embeddings";

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace

std::vector<std::string> config_keys(const Config& config) {
  return words_of(fmt::format("{} {}", keys_of_any, fmt::join(family_of(config).keys, " ")));
}

std::vector<std::string> rope_keys() {
  return words_of(
      "type rope_type rope_theta factor low_freq_factor high_freq_factor original_max_position_embeddings "
      "partial_rotary_factor attention_factor beta_fast beta_slow mscale mscale_all_dim truncate short_factor "
      "long_factor llama_4_scaling_beta max_position_embeddings mrope_section mrope_interleaved");
}

std::string nearest_config_key(const std::string& key, std::span<const std::string> known) {
  if (key == "num_layers") return "num_hidden_layers";
  if (key == "num_heads") return "num_attention_heads";
  return key == "num_kv_heads" || key == "n_kv_heads" ? "num_key_value_heads" : nearest_word(key, known);
}

void check_own_config(const Config& config) {
  const Family& family = family_of(config);
  if (family.keys[0].empty()) return;
  const std::string_view type = family.model_type;
  const std::vector<std::string> known = config_keys(config);
  for (const auto& item : config.json().items()) {
    const std::string& key = item.key();
    if (key.starts_with('_') || !config.has(key) || std::ranges::count(known, key) > 0) continue;
    const std::string nearest = nearest_config_key(key, known);
    config.refuse_field(
        key, fmt::format("{} has no such key, so it would do nothing; {}", type,
                         nearest.empty() ? "remove it, or start its name with _" : "did you mean " + nearest + "?"));
  }
  const std::vector<std::string> of_rope = rope_keys();
  for (const char* form : {"rope_parameters", "rope_scaling"}) {
    const Config rope = config.section(form);
    for (const auto& item : rope.json().items()) {
      if (std::ranges::count(of_rope, item.key()) == 0 && !item.value().is_object())
        rope.refuse_field(item.key(), fmt::format("RoPE has only {}", fmt::join(of_rope, ", ")));
    }
  }
  const bool has_dense_layers =
      !config.indices("mlp_only_layers").empty() || config.count("decoder_sparse_step", 1) > 1;
  for (const std::string& size :
       words_of(fmt::format("vocab_size hidden_size|n_embd num_hidden_layers|n_layer num_attention_heads|n_head {} {}",
                            family.sizes, has_dense_layers ? "intermediate_size" : ""))) {
    const std::string name = size.substr(0, size.find('|')), other = size.substr(size.find('|') + 1);
    if (config.has(name) || config.has(other)) continue;
    config.refuse_field(type == "gpt2" ? other : name,
                        "give it, since the family's default is that of a model of its own size");
  }
}

}  // namespace weft
