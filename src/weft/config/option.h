// One table of options drives the flags, the run file, --help, the reference page and run.json.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "weft/base/json.h"

namespace weft {

/// Where an option's value lives. An empty optional is one that Weft works out.
using OptionTarget = std::variant<bool*, int64_t*, std::optional<int64_t>*, double*, std::optional<double>*,
                                  std::string*, std::vector<std::string>*, std::vector<int64_t>*, std::vector<double>*>;

struct Option {
  std::string name;
  /// The value's name in help, such as "N".
  std::string placeholder;
  OptionTarget target;
  std::string help;
  double least = 0;
  double most = std::numeric_limits<int32_t>::max();
  std::vector<std::string> choices;
  bool required = false;
  bool positional = false;
  /// Whether a checkpoint keeps it, and a resume that is not given it takes it from there.
  bool inherited = true;
  /// Of a list of KEY=VALUE. A table or a dict may give it, and the flags add to the run file's.
  bool has_pairs = false;
  /// Gets the name when the option is set, be it to its default.
  std::set<std::string>* given = nullptr;

  /// The name in JSON and in Python, with underscores.
  std::string key() const;
  bool is_switch() const { return std::holds_alternative<bool*>(target); }
  bool is_list() const;
  bool is_set() const;

  /// Parses and checks the words. A list of doubles keeps its length, unless its placeholder ends in "...".
  /// `place` says where they came from.
  void set(std::span<const std::string> words, const std::string& place) const;
  Json value() const;
  /// The help, with the choices and with the present value as the default.
  std::string description() const;
};

using Options = std::vector<Option>;

/// A `most` for numbers that only have to fit a float.
constexpr double any_float = 1e38;

Option choice_option(const char* name, std::string& target, const char* help, std::vector<std::string> choices);

/// Marks an option that holds for one launch only, so that a resume does not inherit it.
Option per_launch(Option option);

/// In lower case and with dashes, however it was spelled.
std::string option_name(std::string_view spelling);

/// A value, or each of a list's, as it would be typed. An object gives KEY=VALUE for each member.
std::vector<std::string> value_words(const Json& value);

Json options_to_json(const Options& options);

}  // namespace weft
