#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "command.h"

namespace weft {
namespace {

constexpr std::string_view json_help = "Print the result as one JSON object.";

std::string spelling(const Option& option) {
  if (option.positional) return option.placeholder;
  return fmt::format("--{}{}{}", option.name, option.is_switch() ? "" : " ", option.placeholder);
}

std::string usage(const Command& command) {
  std::string text = "weft " + command.name + (command.takes_run_file ? " [RUN.toml]" : "");
  for (const Option& option : command.options) {
    if (option.required) text += " " + spelling(option);
  }
  return text + " [OPTIONS]";
}

/// A term, and its text wrapped in a column beside it.
std::string entry(std::string_view term, std::string_view text, size_t indent) {
  constexpr size_t width = 100;
  std::string result;
  std::string line = fmt::format("  {:{}}", term, indent - 3);
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() < width) continue;
    result += line + "\n";
    line.assign(indent - 1, ' ');
  }
  return result + line + "\n";
}

}  // namespace

std::string command_help(const Command& command) {
  constexpr size_t indent = 26;
  std::string text = fmt::format("Usage: {}\n\n{}\n\n", usage(command), command.summary);
  for (const Option& option : command.options) text += entry(spelling(option), option.description(), indent);
  return text + entry("--json", json_help, indent);
}

std::string program_help(const std::vector<Command>& commands) {
  std::string text = "Weft trains language models.\n\nUsage: weft COMMAND [OPTIONS]\n\n";
  for (const Command& command : commands) text += entry(command.name, command.summary, 13);
  return text +
         "\n`weft COMMAND --help` lists a command's options, and `weft --reference` all of them in Markdown.\n"
         "`weft --completions SHELL` prints a script for bash, zsh or fish.\n";
}

std::string reference_page(const std::vector<Command>& commands) {
  std::string text = fmt::format(
      "# Command reference\n\n<!-- Made by `make reference`. -->\n\n"
      "Exit codes: 0 done; 2 a bad option or input, found before training starts; 1 a failure while running.\n"
      "Progress goes to stderr and results to stdout. Every command takes `--json`: {}\n",
      json_help);
  const Options& train = commands.front().options;
  for (const Command& command : commands) {
    text += fmt::format("\n## {}\n\n`{}`\n\n{}\n", command.name, usage(command), command.summary);
    const bool inherits = command.takes_run_file && &command != &commands.front();
    if (inherits) text += "\nIt takes the options of `train`.\n";
    Options own = command.options;
    std::erase_if(own, [&](const Option& option) {
      return inherits && std::ranges::count(train, option.help, &Option::help) > 0;
    });
    if (!own.empty()) text += "\n| Option | Meaning |\n|---|---|\n";
    for (const Option& option : own) {
      std::string term = spelling(option);
      if (const size_t bar = term.find('|'); bar != std::string::npos) term.insert(bar, "\\");
      text += fmt::format("| `{}` | {} |\n", term, option.description());
    }
  }
  return text;
}

}  // namespace weft
