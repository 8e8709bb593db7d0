// From what users write after --model and --tokenizer to a model, its weights and its tokenizer.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/checkpoint/checkpoint.h"
#include "weft/checkpoint/export.h"
#include "weft/checkpoint/pretrained.h"
#include "weft/config/train_config.h"
#include "weft/data/tokenizer.h"
#include "weft/models/model.h"

namespace weft {

enum class Weights : uint8_t { unused, optional, required };

/// In a checkpoint's files: names the folder whose other tensors its export needs.
inline constexpr const char* base_file = "base.json";
/// Beside an adapter: the --set that its base needs.
inline constexpr const char* config_changes_file = "config_changes.json";

struct ModelSource {
  Model model;
  /// None for a preset or a bare config.json.
  std::optional<PretrainedWeights> weights;
  /// The one that was given, else the model's.
  std::optional<Tokenizer> tokenizer;
  /// Empty for a preset.
  fs::path folder;
  /// What finds the weights again from any working directory: a hub name or a whole path. Empty if there are none.
  std::string weights_address;
  /// From --adapter.
  std::optional<PretrainedWeights> adapter;
  /// Those of --adapter, then those of --set.
  std::vector<std::string> config_changes;
  /// The ids of --add-tokens.
  std::vector<int64_t> new_tokens;

  /// Of the chats that it is trained on.
  std::optional<int32_t> end_of_turn;
  /// In place of `weights`, if --model is a checkpoint.
  ReadTensor saved_weights;
  /// Of `model.teacher`.
  std::shared_ptr<const ModelSource> teacher;

  bool is_pretrained() const { return !weights_address.empty(); }
  bool has_weights() const { return weights || saved_weights; }
  /// From either of those.
  void read(const StoredTensor& tensor, const Box& box, std::span<float> values) const;
  /// Random weights without one get bytes.
  const Tokenizer& need_tokenizer();
  /// Gives the tokenizer the template in this file, if one is named.
  void use_chat_template(const std::string& path);
  /// The tokens at which the model's own files say that it stops.
  std::vector<int32_t> learned_stop_tokens() const;
  /// The tokens that end generation.
  std::vector<int32_t> stop_tokens() const;
  /// The tensors of the folder that the model does not use, and that go into its export all the same.
  std::vector<std::string> carried_names() const;
  /// config.json, and the other small files that belong with the weights.
  NamedFiles files() const;
  /// Tells these weights from others, in words. Adapters do not count.
  std::string weights_identity() const;
  /// The same for --adapter.
  std::string adapter_identity() const;
  /// The --seq to use. Refuses one that the model has no positions for.
  int64_t resolve_seq(std::optional<int64_t> seq) const;
  /// The default of --seq, raised to what the longest chat needs as far as the context goes.
  int64_t seq_holding(int64_t needed) const;
};

/// Checks that the weights fit the config, without reading them. A checkpoint will do where they are required.
ModelSource open_model(const InputConfig& config, Weights weights);

Tokenizer open_tokenizer(const std::string& name, std::optional<int32_t> model_end_of_text = std::nullopt,
                         int data_version = newest_data_version);

/// The config of a model that has learned to end texts with this tokenizer's token, and to start one after it.
Config ending_with(const Config& config, const Tokenizer& tokenizer);

/// Without adapters.
std::vector<StoredTensor> stored_tensors(const Model& model);

}  // namespace weft
