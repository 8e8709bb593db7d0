#pragma once

#include <cstdint>
#include <string_view>

#include "weft/base/file.h"

namespace weft {

enum class HubFiles : uint8_t {
  config,     ///< config.json
  tokenizer,  ///< tokenizer.json, its companions, and config.json, which may name the end-of-text token
  model,      ///< Both of these, generation_config.json and the weights
};

/// Whether the text has the form "model" or "org/model", with an optional "@revision".
bool is_hub_name(std::string_view name);

struct HubSnapshot {
  fs::path folder;
  /// Why it is not known whether the model has a chat template that the folder lacks. Empty if that is known.
  std::string template_doubt;
};

/// Brings a model's files into the cache that huggingface_hub uses, and returns their snapshot folder. Follows that
/// library's environment variables. If the hub cannot be reached, warns and uses the cache. Call it before forking.
HubSnapshot fetch_from_hub(std::string_view name, HubFiles what);

/// What a multimodal folder needs for its images and sound.
inline constexpr const char* processor_files[] = {"preprocessor_config.json", "processor_config.json",
                                                  "video_preprocessor_config.json"};

}  // namespace weft
