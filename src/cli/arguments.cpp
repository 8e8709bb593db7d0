#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "command.h"
#include "weft/base/error.h"
#include "weft/config/option_hints.h"
#include "weft/config/run_file.h"

namespace weft {
namespace {

/// CLI11 only splits the words. Their meaning is checked by the options, as for a run file.
CLI::Option* declare(CLI::App& app, const Option& option) {
  if (option.is_switch()) return app.add_flag("--" + option.name)->take_last();
  CLI::Option* flag = app.add_option(option.positional ? option.name : "--" + option.name);
  if (!option.is_list()) return flag->take_last();
  return flag->expected(1, -1)->allow_extra_args()->take_all();
}

void refuse_extras(const Command& command, const std::vector<std::string>& extras) {
  if (extras.empty()) return;
  const std::string place = "weft " + command.name;
  const auto flag = std::ranges::find_if(extras, [](const std::string& word) { return word.starts_with('-'); });
  if (flag == extras.end()) refuse("{}: did not expect '{}'; put quotes around text with spaces", place, extras[0]);
  const std::string name = flag->substr(0, flag->find('='));
  refuse_unknown_option(command.options, name.substr(std::min(name.size(), name.find_first_not_of('-'))), place,
                        Spelling::flag);
}

}  // namespace

bool parse_arguments(const Command& command, std::vector<std::string> arguments) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  const CLI::Option* json = app.add_flag("--json");
  const CLI::Option* run_file = command.takes_run_file ? app.add_option("run-file") : nullptr;
  std::vector<const CLI::Option*> flags;
  for (const Option& option : command.options) flags.push_back(declare(app, option));
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    refuse("{}; see `weft {} --help`", error.what(), command.name);
  }
  if (command.other_words != nullptr) {
    *command.other_words = app.remaining();
  } else {
    refuse_extras(command, app.remaining());
  }

  if (run_file != nullptr && !run_file->empty()) read_run_file(run_file->results()[0], command.options);
  for (size_t i = 0; i < flags.size(); ++i) {
    const Option& option = command.options[i];
    const std::string name = option.positional ? option.placeholder : "--" + option.name;
    const std::span<const std::string> words = flags[i]->results();
    if (!words.empty()) option.set(option.is_list() ? words : words.last(1), name);
    if (option.required && !option.is_set()) refuse("weft {}: {} is missing. {}", command.name, name, option.help);
  }
  return !json->empty();
}

void make_optional(Options& options, std::string_view name) {
  std::ranges::find(options, name, &Option::name)->required = false;
}

}  // namespace weft
