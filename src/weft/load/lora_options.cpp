#include "weft/load/lora_options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/parse_number.h"
#include "weft/base/text.h"
#include "weft/data/chat/chat_template.h"
#include "weft/load/peft.h"

namespace weft {
namespace {

/// Other tools take these lists with commas.
void split_at_commas(std::vector<std::string>& words) {
  std::vector<std::string> pieces;
  for (const std::string& word : words) {
    std::istringstream text(word);
    for (std::string piece; std::getline(text >> std::ws, piece, ',');) pieces.push_back(piece);
  }
  words = pieces;
}

std::vector<int64_t> token_ids(const std::vector<std::string>& words, const ModelSource& source, const Lora& lora) {
  std::set<int64_t> ids;
  if (words.size() != 1 || lower_case(words[0]) != "none") {
    if (!words.empty() && !source.is_pretrained()) refuse("--lora-tokens: is for pretrained weights; drop it");
    for (const std::string& word : words) {
      const int64_t id = parse_exactly<int64_t>(word).value_or(-1);
      if (id < 0 || id >= source.model.vocab) {
        refuse("--lora-tokens: cannot be '{}'; give ids from 0 to {}, or none", word, source.model.vocab - 1);
      }
      ids.insert(id);
    }
  }
  if (source.is_pretrained()) ids.insert(source.new_tokens.begin(), source.new_tokens.end());
  if (lora.saves(source.model.embedding_name) && (source.model.tied || lora.saves(head_name))) return {};
  if (ids.size() > most_trained_tokens) {
    refuse("--{}: would train the rows of over {} tokens; give fewer, or add --modules-to-save {} lm_head",
           source.new_tokens.empty() ? "lora-tokens" : "add-tokens", most_trained_tokens,
           module_of(source.model.embedding_name));
  }
  return {ids.begin(), ids.end()};
}

void resolve_targets(TrainConfig& config, const Model& model) {
  const std::vector<std::string> modules = adaptable_modules(model);
  if (modules.empty()) refuse("--lora: {} has no projection to adapt; drop the option", config.model);
  std::vector<std::string>& targets = config.lora_targets;
  if (targets.empty() || std::erase(targets, "all-linear") > 0) {
    for (const std::string& target : default_targets(model)) {
      if (std::ranges::count(targets, target) == 0) targets.push_back(target);
    }
  }
  if (model.experts > 0 && std::erase(targets, "experts") > 0)
    targets.insert(targets.end(), std::begin(expert_targets), std::end(expert_targets));
  for (const std::string& target : targets) {
    const Lora one{.targets = {target}};
    if (std::ranges::any_of(modules, [&](const std::string& module) { return one.adapts(module); })) continue;
    refuse("--lora-targets {}: names no projection that can have an adapter; {} has {}. Or give all-linear{}", target,
           config.model, fmt::join(short_names(modules), " "),
           saved_modules(model, {target}).empty() ? "" : ", and this one to --modules-to-save");
  }
}

/// Reads NAME=NUMBER as the field of PEFT's config that it stands for.
Json pattern_field(const std::string& option, const std::vector<std::string>& words,
                   const std::vector<std::string>& adapted) {
  Json field = Json::object();
  for (const std::string& word : words) {
    const size_t sign = word.rfind('=');
    const std::string name = word.substr(0, sign), number = sign == std::string::npos ? "" : word.substr(sign + 1);
    const std::optional<int64_t> whole = parse_exactly<int64_t>(number);
    const double value = parse_exactly<double>(number).value_or(0);
    if (!(value > 0 && value < 1e6)) refuse("{}: cannot be '{}'; give NAME=NUMBER, such as q_proj=4", option, word);
    if (modules_matching(name, adapted, option).empty()) {
      refuse("{} {}: matches no module with an adapter; those are {}", option, word,
             fmt::join(short_names(adapted), " "));
    }
    field[name] = whole ? Json(*whole) : Json(value);
  }
  return field;
}

Lora new_lora(TrainConfig& config, const ModelSource& source) {
  const Model& model = source.model;
  for (std::vector<std::string>* list : {&config.lora_targets, &config.lora_tokens, &config.modules_to_save,
                                         &config.lora_rank_pattern, &config.lora_alpha_pattern})
    split_at_commas(*list);
  resolve_targets(config, model);
  config.lora_alpha = config.lora_alpha.value_or(2 * *config.lora);
  Lora lora{.rank = *config.lora,
            .alpha = *config.lora_alpha,
            .targets = config.lora_targets,
            .has_magnitudes = config.dora,
            .saved = saved_modules(model, config.modules_to_save)};
  for (const std::string& name : config.modules_to_save) {
    if (!saved_modules(model, {name}).empty()) continue;
    refuse("--modules-to-save {}: names no module of {}; give a name or its end, such as lm_head or {}", name,
           config.model, module_of(model.embedding_name));
  }
  lora.tokens = token_ids(config.lora_tokens, source, lora);
  std::vector<std::string> adapted = adaptable_modules(model);
  std::erase_if(adapted, [&](const std::string& module) { return !lora.adapts(module); });
  if (adapted.empty()) refuse("--modules-to-save: covers all of --lora-targets; leave some projection to LoRA");
  const Json patterns = {{"rank_pattern", pattern_field("--lora-rank-pattern", config.lora_rank_pattern, adapted)},
                         {"alpha_pattern", pattern_field("--lora-alpha-pattern", config.lora_alpha_pattern, adapted)}};
  read_patterns({patterns, "--lora-rank-pattern"}, model, lora);
  return lora;
}

/// The first of the options for a new adapter that is given, or null.
const char* shaping_option(const TrainConfig& config) {
  const std::pair<const char*, bool> options[] = {{"lora-alpha", config.lora_alpha.has_value()},
                                                  {"lora-targets", !config.lora_targets.empty()},
                                                  {"lora-tokens", !config.lora_tokens.empty()},
                                                  {"lora-rank-pattern", !config.lora_rank_pattern.empty()},
                                                  {"lora-alpha-pattern", !config.lora_alpha_pattern.empty()},
                                                  {"modules-to-save", !config.modules_to_save.empty()},
                                                  {"dora", config.dora},
                                                  {"lora-dropout", config.lora_dropout > 0 && config.adapter.empty()}};
  for (const auto& [name, is_given] : options) {
    if (is_given) return name;
  }
  return nullptr;
}

}  // namespace

void add_lora(TrainConfig& config, ModelSource& source) {
  if (const char* option = config.lora ? "lora" : shaping_option(config)) {
    if (source.adapter) refuse("--{}: --adapter has its own rank, alpha and targets; drop one", option);
    if (!config.lora) refuse("--{}: needs --lora RANK; add that, or drop this", option);
  }
  if (!config.lora && !source.adapter) return;
  Lora lora = source.adapter ? source.model.lora.value() : new_lora(config, source);
  config.lora_dropout = lora.dropout = config.lora_dropout.value_or(lora.dropout);
  check_lora(lora, source.model, source.adapter ? "--adapter " + config.adapter : "--lora");
  source.model = with_lora(source.model, lora);
}

std::vector<std::string> unlearned_tokens(const ModelSource& source) {
  std::vector<int32_t> learned = source.learned_stop_tokens();
  if (!source.weights || !source.end_of_turn || std::ranges::count(learned, *source.end_of_turn) > 0) return {};
  std::ranges::copy(source.model.config.ids("bos_token_id"), std::back_inserter(learned));
  std::vector<std::string> tokens;
  for (const int32_t id : ChatTemplate(*source.tokenizer).special_tokens()) {
    if (id == source.end_of_turn || std::ranges::count(learned, id) == 0) tokens.push_back(std::to_string(id));
  }
  return tokens;
}

}  // namespace weft
