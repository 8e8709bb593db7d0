#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/base/error.h"
#include "weft/commands/megatron/translate.h"
#include "weft/train/train.h"
#include "weft/transfer/launch_environment.h"

namespace weft {

Command megatron_command() {
  struct MegatronConfig {
    bool print = false;
    std::optional<int64_t> ranks;
    std::vector<std::string> flags;
  };
  const auto config = std::make_shared<MegatronConfig>();
  Options options;
  options.push_back({"ranks", "N", &config->ranks,
                     "The size of the job. Default: torchrun's or another launcher's, else the least that fits.", 1,
                     1 << 20});
  options.push_back({"print", "", &config->print, "Print the run file that does the same, and do not train."});
  const auto run = [config](bool json) {
    const std::optional<Launch> launch = find_launch();
    const bool leads = !launch || launch->rank == 0;
    const MegatronRun translated =
        translate_megatron(config->flags, launch && !config->ranks ? launch->size : config->ranks);
    if (config->print) {
      const Json result = {
          {"run_file", translated.run_file}, {"notes", translated.notes}, {"model", Json::parse(translated.model)}};
      if (leads) fmt::print("{}", json ? dump_json(result) + "\n" : translated.run_file);
      return;
    }
    for (const std::string& note : translated.notes) {
      if (leads) tell("note: " + note);
    }
    print_training_result(train(translated.config), json);
  };
  return {.name = "megatron",
          .summary =
              "Train as Megatron-LM's pretrain_gpt.py would, from its flags and any option of `weft train`. See "
              "docs/megatron.md.",
          .options = options,
          .run = run,
          .other_words = &config->flags};
}

}  // namespace weft
