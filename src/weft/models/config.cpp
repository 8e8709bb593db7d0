#include "weft/models/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {

Config::Config(const Json& fields, std::string place)
    : fields_(std::make_shared<Json>(fields)), place_(std::move(place)) {
  if (!fields.is_object()) refuse("{}: is not a JSON object; give a model's config.json", place_);
}

Config Config::parse(std::string_view text, const std::string& place) {
  std::string strict;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size();) {
    const std::string_view word = text[at] == '-' ? "-Infinity" : "Infinity";
    const bool is_infinite = !is_quoted && text.substr(at).starts_with(word);
    const size_t length = is_infinite ? word.size() : text[at] == '\\' ? 2 : 1;
    is_quoted = is_quoted != (text[at] == '"');
    strict += is_infinite ? fmt::format(R"({{"__float__": "{}"}})", word) : std::string(text.substr(at, length));
    at += length;
  }
  return {parse_json(strict, place), place};
}

bool Config::has(const std::string& key) const { return fields_->contains(key) && !fields_->at(key).is_null(); }

int64_t Config::count(const std::string& key, int64_t fallback, int64_t most) const {
  if (!has(key)) return fallback;
  const Json& field = fields_->at(key);
  const double value = field.is_number() ? field.get<double>() : 0;
  if (value < 1 || value > most || value != std::floor(value)) {
    refuse_field(key, fmt::format("it must be a whole number from 1 to {}", most));
  }
  return static_cast<int64_t>(value);
}

int64_t Config::amount(const std::string& key, int64_t fallback, int64_t most) const {
  return has(key) && fields_->at(key) == 0 ? 0 : count(key, fallback, most);
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!has(key) || !fields_->at(key).is_number() || fields_->at(key) < 0) {
    refuse_field(key, "it must be a number that is not negative");
  }
  return fields_->at(key);
}

float Config::probability(const std::string& key, double fallback) const {
  const double value = number(key, fallback);
  if (value >= 1) refuse_field(key, "it must be below 1");
  return static_cast<float>(value);
}

bool Config::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!fields_->at(key).is_boolean()) refuse_field(key, "it must be true or false");
  return fields_->at(key);
}

std::string Config::text(const std::string& key, const std::string& fallback) const {
  if (!has(key)) return fallback;
  if (!fields_->at(key).is_string()) refuse_field(key, "it must be a string");
  return lower_case(fields_->at(key).get<std::string>());
}

Activation Config::activation(const std::string& key, const std::string& fallback) const {
  const std::string name = text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  if (name == "relu") return Activation::relu;
  if (name == "relu2") return Activation::squared_relu;
  refuse_field(key, "Weft supports silu, gelu, gelu_new, gelu_pytorch_tanh, gelu_fast, relu and relu2");
}

std::vector<int32_t> Config::ids(const std::string& key) const {
  std::vector<int32_t> ids;
  if (!has(key)) return ids;
  // Iterating over a single number gives that number.
  for (const Json& id : fields_->at(key)) {
    if (!id.is_number_integer()) refuse_field(key, "it must be a token id or a list of them");
    ids.push_back(id);
  }
  return ids;
}

std::vector<int64_t> Config::indices(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = fields_->at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_integer))) {
    refuse_field(key, "it must be a list of whole numbers");
  }
  return list;
}

std::vector<double> Config::numbers(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = fields_->at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number)))
    refuse_field(key, "it must be a list of numbers");
  return list;
}

std::vector<std::string> Config::texts(const std::string& key) const {
  if (!has(key)) return {};
  const Json& list = fields_->at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
    refuse_field(key, "it must be a list of strings");
  }
  return list;
}

Config Config::section(const std::string& key) const {
  if (has(key) && !fields_->at(key).is_object()) refuse_field(key, "it must be an object");
  return {has(key) ? fields_->at(key) : Json::object(), fmt::format("{}: {}", place_, key)};
}

Config Config::with(const std::string& key, const Json& value) const {
  Json fields = *fields_;
  fields[key] = value;
  return {fields, place_};
}

Config Config::without(const std::string& key) const {
  Json fields = *fields_;
  fields.erase(key);
  return {fields, place_};
}

Config Config::with_defaults(std::string_view defaults) const {
  Json fields = *fields_;
  const Json more = parse_json(defaults, "the defaults");
  for (const auto& item : more.items()) fields.emplace(item.key(), Json(item.value()));
  return {fields, place_};
}

Config Config::with_flag(const std::string& key, bool value) const { return with(key, value); }
Config Config::with_count(const std::string& key, int64_t value) const { return with(key, value); }
Config Config::with_number(const std::string& key, double value) const { return with(key, value); }

void Config::refuse_field(const std::string& key, std::string_view cure) const {
  const std::string value = has(key) ? dump_json(fields_->at(key)).substr(0, 80) : "missing";
  refuse("{}: {} is {}; {}", place_, key, value, cure);
}

}  // namespace weft
