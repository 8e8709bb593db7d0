#include "weft/train/generate.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "command.h"

namespace weft {

Command generate_command() {
  const auto config = std::make_shared<GenerateConfig>();
  Options options = input_options(*config, {"model", "tokenizer", "threads"});
  const Options more = {
      {"prompt", "TEXT", &config->prompt, "The text to continue."},
      {"tokens", "N", &config->tokens, "The most tokens to add. The end-of-text token stops it sooner.", 1, 1 << 24},
      {"temperature", "X", &config->sampling.temperature, "Divides the logits. 0 takes the likeliest token."},
      {"top-k", "N", &config->sampling.top_k, "Draw from the N likeliest tokens only. 0 for all."},
      {"top-p", "X", &config->sampling.top_p, "Draw from the likeliest tokens that make up this share.", 0, 1},
      {"seed", "N", &config->seed, "Selects the draws.", 0, 9e18},
  };
  options.insert(options.end(), more.begin(), more.end());
  const auto run = [config](bool json) {
    const Generation result = generate(*config, [&](std::string_view piece) {
      if (json) return;
      fmt::print("{}", piece);
      std::fflush(stdout);
    });
    const Json object = {{"prompt", config->prompt},
                         {"text", result.text},
                         {"prompt_tokens", result.prompt_tokens},
                         {"tokens", result.tokens}};
    fmt::print("{}\n", json ? dump_json(object) : "");
  };
  return {"generate", "Continue a prompt.", options, run};
}

}  // namespace weft
