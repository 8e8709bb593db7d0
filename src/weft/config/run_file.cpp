#include "weft/config/run_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/limits.h"
#include "weft/base/text.h"
#include "weft/config/option_hints.h"

namespace weft {
namespace {

constexpr int64_t run_file_version = 1;

void collect_words(const toml::node& node, const std::string& place, std::vector<std::string>& words) {
  if (const toml::array* items = node.as_array()) {
    for (const toml::node& item : *items) collect_words(item, place, words);
  } else if (node.is_string()) {
    words.push_back(expand_home(node.as_string()->get()));
  } else if (node.is_boolean()) {
    words.push_back(fmt::format("{}", node.as_boolean()->get()));
  } else if (node.is_integer()) {
    words.push_back(fmt::format("{}", node.as_integer()->get()));
  } else if (node.is_floating_point()) {
    words.push_back(fmt::format("{}", node.as_floating_point()->get()));
  } else {
    refuse("{}: is not a number, a string, a boolean or a list of those; put text in quotes", place);
  }
}

/// A dotted key reaches into an object, and an inline table stands for a whole one.
void collect_pairs(const toml::table& table, const std::string& prefix, std::vector<std::string>& words) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    if (node.is_table() && !node.as_table()->is_inline()) {
      collect_pairs(*node.as_table(), name + ".", words);
    } else {
      std::ostringstream pair;
      pair << name << "=" << toml::json_formatter(node);
      words.push_back(pair.str());
    }
  }
}

void read_table(const toml::table& table, const fs::path& path, const Options& options, std::set<std::string>& seen) {
  for (const auto& [key, node] : table) {
    const std::string name = option_name(key.str());
    const auto option = std::ranges::find(options, name, &Option::name);
    const toml::table* const section = node.as_table();
    if (section != nullptr && (option == options.end() || !option->has_pairs)) {
      read_table(*section, path, options, seen);
      continue;
    }
    const std::string line = fmt::format("{}:{}", path.string(), node.source().begin.line);
    if (name == "version") {
      if (node.value<double>() == run_file_version) continue;
      if (!node.is_number()) refuse("{}: version: is not a number; write version = {}", line, run_file_version);
      refuse("{}: this Weft reads run files of version {}; upgrade it", line, run_file_version);
    }
    if (option == options.end()) refuse_unknown_option(options, name, line, Spelling::run_file);
    const std::string place = fmt::format("{}: {}", line, key.str());
    if (!seen.insert(name).second) refuse("{}: is set twice; keep one", place);
    std::vector<std::string> words;
    section != nullptr ? collect_pairs(*section, "", words) : collect_words(node, place, words);
    option->set(words, place);
  }
}

}  // namespace

void read_run_file(const fs::path& path, const Options& options) {
  try {
    std::set<std::string> seen;
    const std::string text = read_text(path);
    check_toml_limits(text, path.string());
    read_table(toml::parse(text), path, options, seen);
  } catch (const toml::parse_error& error) {
    refuse("{}:{}:{}: is not valid TOML: {}; lines look like lr = 3e-4 or model = \"tiny\"", path.string(),
           error.source().begin.line, error.source().begin.column, error.description());
  }
}

}  // namespace weft
