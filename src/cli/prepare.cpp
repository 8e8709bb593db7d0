#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/data/corpus.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/train/model_source.h"

namespace weft {

Command prepare_command() {
  struct PrepareConfig : InputConfig {
    std::string out;
  };
  const auto config = std::make_shared<PrepareConfig>();
  Options options = input_options(*config, {"data", "tokenizer", "field", "threads"});
  options[1].help = "A tokenizer.json, a folder, a hub name or `bytes`.";
  config->tokenizer = "bytes";
  options.push_back({.name = "out",
                     .placeholder = "PREFIX",
                     .target = &config->out,
                     .help = "Where to write PREFIX.bin and PREFIX.idx.",
                     .required = true});
  const auto run = [config](bool json) {
    const DataOptions data{{config->data.begin(), config->data.end()},
                           config->field,
                           static_cast<int>(config->threads.value_or(default_cpu_threads(1)))};
    const auto [documents, tokens, skipped] = prepare_dataset(data, open_tokenizer(config->tokenizer), config->out);
    if (!json) return fmt::print("documents {}\ntokens {}\nskipped {}\n", documents, tokens, skipped);
    fmt::print("{}\n", dump_json({{"documents", documents}, {"tokens", tokens}, {"skipped", skipped}}));
  };
  return {"prepare", "Tokenize text once, into Megatron's indexed format.", options, run};
}

}  // namespace weft
