#include "weft/config/option.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/parse_number.h"
#include "weft/base/text.h"

namespace weft {
namespace {

struct Setter {
  const Option& option;
  std::span<const std::string> words;
  const std::string& place;

  const std::string& only_word() const {
    if (words.size() != 1) refuse("{}: takes one value, but got {}", place, words.size());
    return words[0];
  }

  double number(const std::string& word, bool whole) const {
    const std::optional<double> value = parse_exactly<double>(word);
    if (value && *value >= option.least && *value <= option.most && (!whole || *value == std::floor(*value))) {
      return *value;
    }
    refuse("{}: cannot be '{}'; give a {}number from {} to {}", place, word, whole ? "whole " : "", option.least,
           option.most);
  }

  std::string text(const std::string& word) const {
    if (option.choices.empty()) return word;
    if (std::ranges::count(option.choices, lower_case(word)) > 0) return lower_case(word);
    refuse("{}: cannot be '{}'; this version has {}", place, word, fmt::join(option.choices, ", "));
  }

  void operator()(bool* target) const {
    const std::string word = lower_case(only_word());
    if (word != "true" && word != "false") refuse("{}: cannot be '{}'; give true or false", place, words[0]);
    *target = word == "true";
  }
  void operator()(double* target) const { *target = number(only_word(), false); }
  void operator()(int64_t* target) const {
    const double checked = number(only_word(), true);
    // A double does not hold every 64-bit seed.
    *target = parse_exactly<int64_t>(words[0]).value_or(static_cast<int64_t>(checked));
  }
  template <typename Number>
  void operator()(std::optional<Number>* target) const {
    (*this)(&target->emplace());
  }
  void operator()(std::string* target) const { *target = text(only_word()); }
  void operator()(std::vector<std::string>* target) const {
    if (!option.has_pairs) target->clear();
    for (const std::string& word : words) target->push_back(text(word));
  }
  void operator()(std::vector<int64_t>* target) const {
    target->clear();
    for (const std::string& word : words) target->push_back(static_cast<int64_t>(number(word, true)));
  }
  void operator()(std::vector<double>* target) const {
    if (option.placeholder.ends_with("...")) target->resize(words.size());
    if (words.size() != target->size()) refuse("{}: takes {} numbers, but got {}", place, target->size(), words.size());
    for (size_t i = 0; i < words.size(); ++i) (*target)[i] = number(words[i], false);
  }
};

struct Getter {
  template <typename Number>
  Json operator()(std::optional<Number>* target) const {
    return *target ? Json(**target) : Json();
  }
  template <typename Value>
  Json operator()(Value* target) const {
    return *target;
  }
};

}  // namespace

std::string Option::key() const {
  std::string key = name;
  std::ranges::replace(key, '-', '_');
  return key;
}

bool Option::is_list() const {
  return std::holds_alternative<std::vector<std::string>*>(target) ||
         std::holds_alternative<std::vector<int64_t>*>(target) || std::holds_alternative<std::vector<double>*>(target);
}

bool Option::is_set() const {
  const Json json = value();
  if (json.is_string()) return !json.get_ref<const std::string&>().empty();
  return !json.empty() && json != false;
}

void Option::set(std::span<const std::string> words, const std::string& place) const {
  std::visit(Setter{*this, words, place}, target);
  if (given != nullptr) given->insert(name);
}

Json Option::value() const { return std::visit(Getter{}, target); }

std::string Option::description() const {
  std::string text = help;
  if (!choices.empty()) text += fmt::format(" {} of: {}.", is_list() ? "Any" : "One", fmt::join(choices, ", "));
  if (required) return text + " Required.";
  if (!is_set()) return text;
  return fmt::format("{} Default: {}.", text, fmt::join(value_words(value()), " "));
}

Option choice_option(const char* name, std::string& target, const char* help, std::vector<std::string> choices) {
  return {.name = name, .placeholder = "NAME", .target = &target, .help = help, .choices = std::move(choices)};
}

Option per_launch(Option option) {
  option.inherited = false;
  return option;
}

std::string option_name(std::string_view spelling) {
  std::string name = lower_case(spelling);
  std::ranges::replace(name, '_', '-');
  return name;
}

std::vector<std::string> value_words(const Json& value) {
  std::vector<std::string> words;
  if (value.is_object()) {
    for (const auto& item : value.items()) words.push_back(item.key() + "=" + dump_json(item.value()));
    return words;
  }
  // Iterating over a single value gives that value.
  for (const Json& item : value) words.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  return words;
}

Json options_to_json(const Options& options) {
  Json json = Json::object();
  for (const Option& option : options) json[option.key()] = option.value();
  return json;
}

}  // namespace weft
