#pragma once

#include <functional>
#include <string>
#include <vector>

#include "weft/models/builder.h"
#include "weft/models/config.h"

namespace weft {

/// The logits are hidden · headᵀ. Training, evaluation and generation each take it from there.
struct ModelOutput {
  Tensor hidden;  // [batch, seq, embed]
  Tensor head;    // [vocab, embed]
};

/// An architecture with its sizes, and no weights.
struct Model {
  /// The config.json to export, which every version of transformers reads the same way.
  Config config;
  /// What tensor names start with in a file of the whole model, but not in one of the base model.
  std::string base_prefix;
  /// The file's tensor that the head is, if it is tied.
  std::string embedding_name;
  bool tied = false;
  int64_t vocab = 0;
  int64_t max_positions = 0;
  /// Whether no position exists past `max_positions`. Otherwise the model is merely untrained there.
  bool learned_positions = false;
  /// The fields that `--dropout` sets.
  std::vector<std::string> dropout_keys;
  /// A layer's experts and how many of them a token meets, or 0 if there are none.
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  /// What the experts' balance loss is multiplied by in training.
  double balance_weight = 0;
  std::function<ModelOutput(ModelBuilder&)> forward;
  /// Set by with_lora.
  std::optional<Lora> lora;

  std::vector<Parameter> parameters() const;
  std::vector<Projection> projections() const;
};

/// The file's name for a head that is not tied.
inline constexpr std::string_view head_name = "lm_head.weight";

/// Picks the family by `model_type`.
Model make_model(const Config& config);

Model make_llama(const Config& config);
Model make_gpt2(const Config& config);
Model make_mistral(const Config& config);
Model make_qwen2(const Config& config);
Model make_qwen3(const Config& config);
Model make_mixtral(const Config& config);
Model make_qwen3_moe(const Config& config);
Model make_custom(const Config& config);
Model make_megatron_gpt(const Config& config);

}  // namespace weft
