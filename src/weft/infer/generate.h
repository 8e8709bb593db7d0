#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/config/train_config.h"

namespace weft {

/// Of train's options it has those of the model, the layout and the seed.
struct GenerateConfig : TrainConfig {
  GenerateConfig() { precision = "fp32"; }

  std::string prompt;
  /// A file of them.
  std::string prompts;
  /// Whether a prompt is a user's message, to be answered.
  bool chat = false;
  std::string system;
  std::optional<int64_t> new_tokens, top_k;
  std::optional<double> temperature, top_p, repetition_penalty;
};

struct Generation {
  /// Its text, or else the JSON of its messages.
  std::string prompt;
  std::vector<int32_t> prompt_tokens;
  /// New tokens only. One that ends the text is the last, and is not part of `text`.
  std::vector<int32_t> tokens;
  std::string text;
  enum class End : uint8_t { stop, token_limit, context } end = End::stop;
};

/// One after another. The first token takes the reading of its prompt.
struct GenerationTimes {
  double load_s = 0, first_token_s = 0, later_tokens_s = 0;
  int64_t prompt_tokens = 0, new_tokens = 0;
};

/// What the first rank tells the user, and asks.
struct GenerationView {
  /// Gets a single prompt, unless it is a chat, and then the new text piece by piece.
  std::function<void(std::string_view)> show;
  /// In the order of the prompts.
  std::function<void(const Generation&)> finish;
  /// For a chat without a prompt. Nothing ends it.
  std::function<std::optional<std::string>()> next_message;
  /// Once all prompts have their text, but not in such a chat.
  std::function<void(const GenerationTimes&)> conclude;
};

/// The model is loaded once. Call it before starting threads, since it may fork.
void generate(GenerateConfig config, const GenerationView& view);

}  // namespace weft
