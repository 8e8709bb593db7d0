#include "weft/config/options/input.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/device/cpu/dot/dot_unit.h"
#include "weft/models/presets.h"

namespace weft {

void resolve_precision(InputConfig& config) {
  if (config.precision != "auto") return;
  const DotUnit* const unit = chosen_bf16_unit();
  config.precision = config.on_gpu() || unit != nullptr ? "bf16" : "fp32";
  config.precision_reason = config.on_gpu()   ? "a GPU's tensor cores take it"
                            : unit != nullptr ? fmt::format("this CPU has {}", unit->name)
                                              : "this CPU is no faster in bf16";
}

Options input_options(InputConfig& config, const std::vector<std::string>& names) {
  const Options all = {
      per_launch({.name = "model",
                  .placeholder = "MODEL",
                  .target = &config.model,
                  .help = fmt::format(
                      "A Hugging Face folder or hub name, for its weights; or, for random weights, a config.json "
                      "(or its text) or a preset: {}. eval and generate also take a checkpoint.",
                      fmt::join(preset_names(), ", ")),
                  .required = true}),
      {.name = "set",
       .placeholder = "KEY=VALUE...",
       .target = &config.config_changes,
       .help =
           "Change the model's config, as in hidden_size=256 or rope_scaling.factor=4. A value is JSON, or else text.",
       .has_pairs = true},
      {"adapter", "DIR", &config.adapter,
       "A PEFT folder with a LoRA adapter for --model. Training goes on with it alone."},
      {"tokenizer", "TOKENIZER", &config.tokenizer,
       "A tokenizer.json, a folder, a hub name, `VOCAB,MERGES` of GPT-2's kind, or `bytes`. Default: the model's, or "
       "for random weights without one `bytes`."},
      per_launch(
          {.name = "data",
           .placeholder = "PATH...",
           .target = &config.data,
           .help =
               "Text; JSONL, CSV, Parquet or Arrow of text or of chat; folders; hub data sets; or Megatron prefixes.",
           .required = true}),
      {"field", "KEY", &config.field,
       "Where a record has its text, or its list of messages. Default: messages, conversations or text."},
      {"prompt-field", "KEY", &config.prompt_field,
       "For chat data in two fields: the one with the user's prompt. Default: instruction or prompt."},
      {"response-field", "KEY", &config.response_field,
       "The one with the answer, which alone is trained on. Default: output or completion."},
      per_launch({"chat-template", "FILE|none", &config.chat_template,
                  "A Jinja chat template, in place of the tokenizer's own. With `none`, the answer follows the prompt "
                  "directly."}),
      {.name = "may-drop",
       .placeholder = "PART...",
       .target = &config.may_drop,
       .help = "Accept that the chat template leaves these parts of a record out.",
       .choices = {"thoughts", "tools", "system"}},
      per_launch({"token-cache", "DIR|off", &config.token_cache,
                  "Where tokenized data is kept for later runs. Default: weft/tokens in $XDG_CACHE_HOME or ~/.cache."}),
      {"doc-mask", "", &config.doc_mask, "Keep attention inside each document, and restart positions with it."},
      {"seq", "N", &config.seq, "Tokens in a sample. Default: the model's context up to 1024, or what the chats need.",
       1, most_samples},
      per_launch({"threads", "N", &config.threads, "Threads of each rank. Default: its share of the cores.", 1, 1024}),
      per_launch(
          {.name = "device",
           .placeholder = "NAME",
           .target = &config.device,
           .help =
               "Where kernels run. cuda, for NVIDIA's GPUs, is tested under emulation and has not yet run on a GPU.",
           .choices = {"cpu", "cuda"}}),
      {.name = "precision",
       .placeholder = "NAME",
       .target = &config.precision,
       .help = "The type of activations and of the factors of matmuls. Master weights, gradients and sums stay fp32. "
               "auto is bf16 on a GPU and on a CPU that gains from it.",
       .choices = {"auto", "fp32", "bf16"}},
  };
  Options chosen;
  for (const std::string& name : names) chosen.push_back(*std::ranges::find(all, name, &Option::name));
  return chosen;
}

}  // namespace weft
