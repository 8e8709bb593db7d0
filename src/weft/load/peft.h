// LoRA adapters as PEFT stores them: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "weft/load/model_source.h"

namespace weft {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

/// The model's adapters, whose `file_name`s are PEFT's.
std::vector<StoredTensor> adapter_tensors(const Model& model);

/// A table of tokens, and those of its rows that are trained.
struct TrainedRows {
  StoredTensor table, rows;
};
std::vector<TrainedRows> trained_rows(const Model& model);

/// The whole names of the outermost modules that are so named, or end so. A tied head is the embedding.
std::set<std::string> saved_modules(const Model& model, const std::vector<std::string>& names);

/// Those that a key of rank_pattern matches. `place` is for messages.
std::vector<std::string> modules_matching(const std::string& key, std::vector<std::string> modules,
                                          const std::string& place);
/// Reads rank_pattern and alpha_pattern.
void read_patterns(const Config& config, const Model& model, Lora& lora);

/// Refuses what PEFT could not load.
void check_lora(const Lora& lora, const Model& model, const std::string& place);

std::string adapter_config_text(const ModelSource& source);
/// Reads that text back.
Lora read_own_adapter_config(const Config& config, const Model& model);

/// Gives the source's model the adapter in `folder`.
void open_adapter(const fs::path& folder, ModelSource& source);

}  // namespace weft
