#include "weft/infer/generate.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/base/error.h"

namespace weft {
namespace {

void print_now(std::string_view text) {
  // A model may write anything, and a terminal would obey it.
  fmt::print("{}", ::isatty(STDOUT_FILENO) != 0 ? without_controls(text) : std::string(text));
  std::fflush(stdout);
}

Json generation_json(const Generation& result) {
  constexpr std::array ends = {"stop", "length", "context"};
  return {{"prompt", result.prompt},
          {"text", result.text},
          {"prompt_tokens", result.prompt_tokens},
          {"tokens", result.tokens},
          {"finish_reason", ends[static_cast<size_t>(result.end)]}};
}

std::optional<std::string> next_message() {
  for (std::string line; true;) {
    if (::isatty(STDIN_FILENO) != 0) fmt::print(stderr, "> ");
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) return line;
  }
}

void run_generate(const GenerateConfig& config, bool json) {
  const bool has_many = !config.prompts.empty();
  if (json && config.chat && config.prompt.empty() && !has_many)
    refuse("--chat --json: answers one message; give it as --prompt");
  Json all = Json::array();
  const auto finish = [&](const Generation& result) {
    if (has_many && json) return all.push_back(generation_json(result));
    print_now(has_many || json ? dump_json(generation_json(result)) + "\n" : "\n");
    if (has_many) return;
    if (result.end == Generation::End::context) tell("stopped at the end of the model's context");
    if (result.end == Generation::End::token_limit && config.chat)
      tell(fmt::format("stopped at the limit of {} tokens; --tokens raises it", result.tokens.size()));
  };
  const auto conclude = [&](const GenerationTimes& times) {
    if (has_many && json) print_now(dump_json({{"completions", all}}) + "\n");
    tell(fmt::format("loaded in {:.3f} s; {} tokens of prompt and the first new one in {:.3f} s; {} more in {:.3f} s",
                     times.load_s, times.prompt_tokens, times.first_token_s, times.new_tokens - 1,
                     times.later_tokens_s));
  };
  generate(config, {[&](std::string_view piece) { print_now(json ? "" : piece); }, finish, next_message, conclude});
}

}  // namespace

Command generate_command() {
  const auto config = std::make_shared<GenerateConfig>();
  Options options = input_options(
      *config, {"model", "set", "adapter", "tokenizer", "chat-template", "threads", "precision", "device"});
  const Options more = {
      {"prompt", "TEXT", &config->prompt, "The text to continue, or the message to answer."},
      {"prompts", "FILE", &config->prompts,
       "Many of those: one on each line of a .txt file, or in each record of JSONL or a table. Prints a line of JSON "
       "for each."},
      {"prompt-field", "KEY", &config->prompt_field, "Where such a record has it. Default: prompt or messages."},
      {"chat", "", &config->chat,
       "Answer through the chat template, with the defaults of generation_config.json. Without a prompt, answer each "
       "line of stdin."},
      {"system", "TEXT", &config->system, "The chat's system message."},
      {"tokens", "N", &config->new_tokens,
       "The most tokens to add. The end-of-text token or the end of the context stops it sooner. Default: 100, or 1024 "
       "in a chat "
       "that follows generation_config.json.",
       1, 1 << 24},
      {"temperature", "X", &config->temperature, "Divides the logits. 0 takes the likeliest token. Default: 1."},
      {"top-k", "N", &config->top_k, "Draw from the N likeliest tokens only. 0, the default, for all."},
      {"top-p", "X", &config->top_p, "Draw from the likeliest tokens that make up this share. Default: 1.", 0, 1},
      {"repetition-penalty", "X", &config->repetition_penalty,
       "Above 1, makes the tokens of the text so far less likely.", 1e-3, 1e3},
      {.name = "seed",
       .placeholder = "N",
       .target = &config->seed,
       .help = "Selects the draws.",
       .most = 9e18,
       .given = &config->given},
  };
  options.insert(options.end(), more.begin(), more.end());
  const Options trains = train_options(*config);
  for (const char* name : {"decode-batch", "ranks", "tp", "pp", "ep"})
    options.push_back(*std::ranges::find(trains, name, &Option::name));
  return {"generate", "Continue prompts, or chat.", options, [config](bool json) { run_generate(*config, json); }};
}

}  // namespace weft
