#include "weft/models/config_changes.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/models/config_keys.h"
#include "weft/models/multimodal.h"

namespace weft {
namespace {

using JsonPlace = Json::json_pointer;

struct ConfigChange {
  std::string word;
  JsonPlace place;
  Json value;
};

ConfigChange parse_change(const std::string& word, bool has_container) {
  const size_t equals = word.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == word.size()) {
    refuse("--set {}: is not KEY=VALUE; write it without spaces, as in hidden_size=256", word);
  }
  std::string_view key = std::string_view(word).substr(0, equals);
  if (constexpr std::string_view inner = "text_config."; has_container && key.starts_with(inner))
    key.remove_prefix(inner.size());
  JsonPlace place;
  for (size_t begin = 0; begin <= key.size();) {
    const size_t end = std::min(key.find('.', begin), key.size());
    place /= std::string(key.substr(begin, end - begin));
    begin = end + 1;
  }
  const std::string text = word.substr(equals + 1), lower = lower_case(text);
  if (lower == "true" || lower == "false") return {word, place, lower == "true"};
  if (lower == "none") return {word, place, nullptr};
  const bool is_json = text.find_first_of("{[\"") == 0 || Json::accept(text);
  return {word, place, is_json ? parse_json(text, "--set " + std::string(key)) : Json(text)};
}

bool has_value_at(const Json& fields, const JsonPlace& place) {
  return fields.contains(place) && !fields[place].is_null();
}

/// Transformers checks the kind of a number, and 8e3 or 0 may be meant as either.
Json of_same_kind(const Json& value, const Json& old) {
  if (!value.is_number()) return value;
  const double number = value;
  if (old.is_number_float()) return number;
  const bool is_whole = number == std::floor(number) && std::abs(number) < 1e15;
  return old.is_number_integer() && is_whole ? Json(static_cast<int64_t>(number)) : value;
}

/// Transformers 4 reads the first, and 5 the second. A config may have both, which must then agree.
std::pair<JsonPlace, JsonPlace> rope_forms(const Json& fields) {
  const JsonPlace by_kind("/rope_parameters/full_attention");
  return {JsonPlace("/rope_scaling"), has_value_at(fields, by_kind) ? by_kind : by_kind.parent_pointer()};
}

/// The places that stand for the same thing as this one, which is among them.
std::vector<JsonPlace> spellings_of(const JsonPlace& place, const Json& fields) {
  const auto [old_form, new_form] = rope_forms(fields);
  const JsonPlace top;
  std::vector<std::vector<JsonPlace>> groups = {
      {top / "hidden_size", top / "n_embd"},
      {top / "num_hidden_layers", top / "n_layer"},
      {top / "num_attention_heads", top / "n_head"},
      {top / "max_position_embeddings", top / "n_positions"},
      {top / "num_experts", top / "num_local_experts"},
      {top / "rope_local_base_freq", JsonPlace("/rope_parameters/sliding_attention/rope_theta")},
      {old_form / "type", old_form / "rope_type", new_form / "type", new_form / "rope_type"}};
  for (const char* key : {"rope_theta", "partial_rotary_factor", "original_max_position_embeddings"})
    groups.push_back({top / key, old_form / key, new_form / key});
  groups.push_back({old_form / place.back(), new_form / place.back()});
  const auto group =
      std::ranges::find_if(groups, [&](const auto& places) { return std::ranges::count(places, place) > 0; });
  return group != groups.end() ? *group : std::vector{place};
}

/// Leaves RoPE's settings only in the form that is about to change, from which the model makes the other again.
void keep_one_rope_form(Json& fields, const JsonPlace& place) {
  const auto [old_form, new_form] = rope_forms(fields);
  const bool is_whole = place == old_form || place == new_form;
  const JsonPlace own = is_whole ? place : place.parent_pointer(), other = own == old_form ? new_form : old_form;
  if ((own != old_form && own != new_form) || !has_value_at(fields, other) || !fields[other].is_object()) return;
  Json merged = std::exchange(fields[other], Json::object());
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (merged.contains(key) && !has_value_at(fields, JsonPlace() / key)) fields[key] = merged[key];
  }
  if (fields[own].is_object()) merged.update(fields[own]);
  fields[own] = merged;
}

void apply_change(Json& fields, const ConfigChange& change) {
  for (JsonPlace above = change.place.parent_pointer(); !above.empty(); above.pop_back()) {
    if (has_value_at(fields, above) && !fields[above].is_object())
      refuse("--set {}: {} has no members; set it as a whole", change.word, above.back());
  }
  keep_one_rope_form(fields, change.place);
  const std::vector<JsonPlace> places = spellings_of(change.place, fields);
  for (const JsonPlace& place : places) {
    if (place == change.place || has_value_at(fields, place)) fields[place] = of_same_kind(change.value, fields[place]);
  }
  if (!change.value.is_object()) return;
  // A new form of RoPE brings its own values for what the config also has outside it.
  for (const auto& item : change.value.items()) {
    for (const JsonPlace& place : spellings_of(change.place / item.key(), fields)) {
      if (has_value_at(fields, place)) fields[place] = item.value();
    }
  }
}

void check_is_known(const JsonPlace& place, const std::string& word, const Config& before, const Config& after) {
  if (before.json().contains(place)) return;
  const JsonPlace above = place.parent_pointer();
  if (!above.empty()) check_is_known(above, word, before, after);
  const std::string path = above.to_string();
  std::vector<std::string> known = above.empty() ? config_keys(after)
                                   : path == "/rope_scaling" || path.starts_with("/rope_parameters")
                                       ? rope_keys()
                                       : std::vector<std::string>();
  if (before.json().contains(above)) {
    for (const auto& item : before.json()[above].items()) known.push_back(item.key());
  }
  if (std::ranges::count(known, place.back()) > 0) return;
  const std::string nearest = nearest_config_key(place.back(), known);
  refuse("--set {}: {} has no key {}; {}", word, above.empty() ? after.text("model_type", "the config") : above.back(),
         place.back(), nearest.empty() ? "give one of its config.json" : "did you mean " + nearest + "?");
}

void check_takes_effect(const ConfigChange& change, const Json& fields) {
  const JsonPlace form = change.place.parent_pointer();
  if (change.place.back() != "factor" || !has_value_at(fields, form)) return;
  const Json type = fields[form].value("rope_type", fields[form].value("type", Json("default")));
  if (type == "default")
    refuse("--set {}: does nothing to plain RoPE; also set {}.rope_type, such as to yarn", change.word,
           change.word.substr(0, change.word.find(".factor")));
}

}  // namespace

Config with_changes(const Config& config, std::span<const std::string> changes) {
  if (changes.empty()) return config;
  Json fields = config.json();
  std::vector<ConfigChange> parsed;
  for (const std::string& word : changes)
    apply_change(fields, parsed.emplace_back(parse_change(word, config.has(container_key))));
  Config changed(fields, config.place() + " with --set");
  for (const ConfigChange& change : parsed) {
    check_is_known(change.place, change.word, config, changed);
    check_takes_effect(change, fields);
    if (!change.value.is_object() || !change.place.to_string().starts_with("/rope_")) continue;
    for (const auto& item : change.value.items()) {
      if (!item.value().is_object()) check_is_known(change.place / item.key(), change.word, config, changed);
    }
  }
  return changed;
}

}  // namespace weft
