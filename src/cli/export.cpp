#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/base/error.h"
#include "weft/load/model_source.h"
#include "weft/train/state/export_gguf.h"
#include "weft/train/state/export_run.h"

namespace weft {

Command export_command() {
  struct ExportConfig {
    std::string run;
    std::string out;
    std::string tokenizer;
    std::string dtype = "auto";
    bool adapter_only = false;
  };
  const auto config = std::make_shared<ExportConfig>();
  Option dtype = export_dtype_option(config->dtype);
  dtype.choices.emplace_back("q8_0");
  dtype.help += " For GGUF, `auto` is bf16, and there is also q8_0.";
  const Options options = {
      {.name = "run",
       .placeholder = "RUN",
       .target = &config->run,
       .help = "A run's folder, for its last checkpoint, or one checkpoint's folder.",
       .required = true,
       .positional = true},
      {.name = "out",
       .placeholder = "PATH",
       .target = &config->out,
       .help = "The folder to write, or a .gguf file for llama.cpp and Ollama.",
       .required = true},
      {"tokenizer", "TOKENIZER", &config->tokenizer, "The tokenizer to add, for a run that had none."},
      {"adapter-only", "", &config->adapter_only, "For a run with LoRA: write a PEFT adapter, not the merged model."},
      dtype,
  };
  const auto run = [config](bool json) {
    const bool is_gguf = names_gguf(config->out);
    if (!is_gguf && config->dtype == "q8_0")
      refuse("--export-dtype q8_0: is for GGUF; give an --out that ends in .gguf");
    if (is_gguf && config->adapter_only)
      refuse("--adapter-only: Weft writes GGUF only of the merged model; drop the option, or name a folder");
    const Checkpoint checkpoint = open_checkpoint(config->run);
    check_is_no_base(checkpoint, config->out);
    std::optional<Tokenizer> tokenizer;
    if (!config->tokenizer.empty()) tokenizer = open_tokenizer(config->tokenizer);
    if (tokenizer && checkpoint.files().contains("tokenizer.json")) {
      refuse("--tokenizer: {} has the tokenizer that it was trained with; leave the option out", config->run);
    }
    if (tokenizer && config->adapter_only) refuse("--tokenizer: is for the merged model; drop one of the options");
    Json result = {{"step", checkpoint.step()}, {config->adapter_only ? "adapter" : "model", config->out}};
    if (is_gguf) {
      result["modelfile"] = export_gguf(checkpoint, config->dtype, config->out, tokenizer).string();
    } else if (config->adapter_only) {
      export_adapter(checkpoint, config->dtype, config->out);
    } else {
      export_checkpoint(checkpoint, config->dtype, config->out, tokenizer);
    }
    if (json) return fmt::print("{}\n", dump_json(result));
    fmt::print("step {}\n", checkpoint.step());
    for (const auto& item : result.items()) {
      if (item.value().is_string()) fmt::print("{}: {}\n", item.key(), item.value().get<std::string>());
    }
  };
  return {"export", "Write a checkpoint as a Hugging Face folder, or as GGUF.", options, run};
}

}  // namespace weft
