#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/infer/evaluation.h"

namespace weft {

Command eval_command() {
  const auto config = std::make_shared<InputConfig>();
  const auto run = [config](bool json) {
    const auto [loss, tokens] = evaluate(*config);
    if (!json) return fmt::print("loss {:.6f}\nperplexity {:.4f}\ntokens {}\n", loss, std::exp(loss), tokens);
    fmt::print("{}\n", dump_json({{"loss", loss}, {"perplexity", std::exp(loss)}, {"tokens", tokens}}));
  };
  return {"eval", "Measure a model's loss on text, or on the answers of chat data, in samples of --seq.",
          input_options(*config, {"model", "set", "adapter", "tokenizer", "data", "field", "prompt-field",
                                  "response-field", "chat-template", "may-drop", "token-cache", "doc-mask", "seq",
                                  "threads", "precision", "device"}),
          run};
}

}  // namespace weft
