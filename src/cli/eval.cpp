#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/infer/evaluation.h"

namespace weft {

Command eval_command() {
  const auto config = std::make_shared<InputConfig>();
  const auto scores = std::make_shared<std::string>();
  const auto run = [config, scores](bool json) {
    const auto [loss, tokens, accuracy, bytes, bits] = evaluate(*config, *scores);
    if (json) {
      Json result = {{"loss", loss}, {"perplexity", std::exp(loss)}, {"tokens", tokens}, {"accuracy", accuracy}};
      if (bytes > 0) result.update({{"bytes", bytes}, {"bits_per_byte", bits}});
      return fmt::print("{}\n", dump_json(result));
    }
    fmt::print("loss {:.6f}\nperplexity {:.4f}\ntokens {}\naccuracy {:.4f}\n", loss, std::exp(loss), tokens, accuracy);
    if (bytes > 0) fmt::print("bytes {}\nbits per byte {:.6f}\n", bytes, bits);
  };
  Options options = input_options(
      *config, {"model", "set", "adapter", "tokenizer", "data", "field", "prompt-field", "response-field",
                "chat-template", "may-drop", "token-cache", "doc-mask", "seq", "threads", "precision", "device"});
  options.push_back({"scores", "FILE", scores.get(),
                     "Score each document or chat by itself, and write a line of JSON for each to this file."});
  return {"eval", "Measure a model's loss on text, or on the answers of chat data, in samples of --seq.", options, run};
}

}  // namespace weft
