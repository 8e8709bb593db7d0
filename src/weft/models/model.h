#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/models/builder.h"
#include "weft/models/config.h"

namespace weft {

/// The logits are left to an objective, which may never need them whole.
struct ModelOutput {
  Tensor hidden;  // [batch, seq, embed]
  Tensor head;    // [vocab, embed]
  /// What the model does to hidden · headᵀ, if anything.
  std::function<Tensor(Tensor)> finish_logits;

  /// Under multi-token prediction: the hidden states that predict the second token ahead, the third and so on.
  std::vector<Tensor> further;

  /// For some or all of `hidden`.
  Tensor logits_of(Tensor part) const;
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
  /// What the experts' balance loss and the routers' z-loss are multiplied by in training.
  double balance_weight = 0, router_z_weight = 0;
  /// Unless 0: RoPE has other frequencies in a context of more tokens than this.
  int64_t short_context = 0;
  /// The scopes of its layers for multi-token prediction, which it runs only if that loss has a weight.
  std::vector<std::string> mtp_scopes;
  double mtp_weight = 0;
  std::function<ModelOutput(ModelBuilder&)> forward;
  /// Set by with_lora.
  std::optional<Lora> lora;
  /// See teacher.h. `forward` and `parameters` leave it out.
  std::shared_ptr<const Model> teacher;
  /// Of a teacher whose tables were padded to its student's: how many rows are its own.
  std::optional<int64_t> known_ids;

  bool is_for_mtp(std::string_view tensor) const;
  bool has_selection_bias() const;
  std::vector<Parameter> parameters() const;
  std::vector<Projection> projections() const;
};

/// The file's name for a head that is not tied.
inline constexpr std::string_view head_name = "lm_head.weight";

/// Each file of families/ defines one, and model.cpp lists them.
struct Family {
  std::string_view model_type, architecture;
  Model (*make)(const Config&);
  /// For check_own_config, as words: its keys beside those of any config, and the sizes that it needs beside the width,
  /// the layers, the heads and the vocabulary. A size may have two names, as in "a|b".
  std::array<std::string_view, 3> keys;
  std::string_view sizes;
};

/// By `model_type`.
const Family& family_of(const Config& config);
Model make_model(const Config& given);
Model with_mtp(Model model, double weight);
/// The name of an input such as "targets", for the token that is `depth` further ahead.
std::string input_at_depth(std::string_view name, int64_t depth);

}  // namespace weft
