#include "weft/models/model.h"
#include "weft/models/multimodal.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace weft {

extern const Family llama_family, gpt2_family, mistral_family, ministral3_family, mixtral_family, qwen2_family,
    qwen2_moe_family, qwen3_family, qwen3_moe_family, qwen3_next_family, qwen3_5_family, qwen3_5_moe_family,
    gemma2_family, gemma3_family, gemma4_family, phi3_family, olmo2_family, olmo3_family, smollm3_family,
    granite_family, granite_moe_family, granite_hybrid_family, gpt_oss_family, deepseek_v3_family, glm4_moe_family,
    lfm2_family, arcee_family, nemotron_family, custom_family, megatron_gpt_family;

const Family& family_of(const Config& config) {
  // Kimi K2 is DeepSeek-V3 under a name that transformers does not know.
  if (config.text("model_type", "") == "kimi_k2") return deepseek_v3_family;
  std::vector<std::string_view> known;
  for (const Family* family :
       {&llama_family,       &gpt2_family,           &mistral_family,  &ministral3_family,  &mixtral_family,
        &qwen2_family,       &qwen2_moe_family,      &qwen3_family,    &qwen3_moe_family,   &qwen3_next_family,
        &qwen3_5_family,     &qwen3_5_moe_family,    &gemma2_family,   &gemma3_family,      &gemma4_family,
        &phi3_family,        &olmo2_family,          &olmo3_family,    &smollm3_family,     &granite_family,
        &granite_moe_family, &granite_hybrid_family, &gpt_oss_family,  &deepseek_v3_family, &glm4_moe_family,
        &lfm2_family,        &arcee_family,          &nemotron_family, &custom_family,      &megatron_gpt_family}) {
    if (config.text("model_type", "") == family->model_type) return *family;
    known.push_back(family->model_type);
  }
  config.refuse_field("model_type", fmt::format("Weft supports {}", fmt::join(known, ", ")));
}

Tensor ModelOutput::logits_of(Tensor part) const {
  const Tensor logits = linear(part, head);
  if (!finish_logits) return logits;
  return finish_logits(ModelBuilder::name(logits, "logits", {{"vocab", head.shape()[0]}}));
}

std::vector<Parameter> Model::parameters() const {
  Graph graph;
  ModelBuilder builder(graph, "", 1, 1, false);
  forward(builder);
  return builder.parameters();
}

std::vector<Projection> Model::projections() const {
  Graph graph;
  ModelBuilder builder(graph, "", 1, 1, false);
  forward(builder);
  return builder.projections();
}

bool Model::is_for_mtp(std::string_view tensor) const {
  return std::ranges::any_of(mtp_scopes, [&](const std::string& scope) { return tensor.starts_with(scope + "."); });
}

bool Model::has_selection_bias() const {
  return experts > 0 &&
         std::ranges::any_of(parameters(), [](const Parameter& parameter) { return parameter.router.has_value(); });
}

Model with_mtp(Model model, double weight) {
  model.mtp_weight = weight;
  model.forward = [plain = std::move(model.forward)](ModelBuilder& builder) {
    builder.predicts_further = true;
    return plain(builder);
  };
  return model;
}

std::string input_at_depth(std::string_view name, int64_t depth) {
  return depth == 0 ? std::string(name) : fmt::format("{}.{}", name, depth);
}

Model make_model(const Config& given) {
  const Config text = text_config_of(given), config = text.without("quantization_config");
  const Family& family = family_of(config);
  if (const std::string method = text.section("quantization_config").text("quant_method", "");
      text.has("quantization_config") && method != "fp8" && method != "mxfp4") {
    text.refuse_field("quantization_config", "of quantized weights Weft reads only fp8 and mxfp4, so use the original");
  }
  if (!config.section("pruned_heads").json().empty()) config.refuse_field("pruned_heads", "use the unpruned model");
  if (!config.flag("is_causal", true)) config.refuse_field("is_causal", "Weft trains only causal models; remove it");
  Model model = family.make(config);
  model.config = model.config.with("model_type", family.model_type)
                     .with("architectures", Json::array({family.architecture}))
                     .with_flag("tie_word_embeddings", model.tied);
  return model;
}

}  // namespace weft
