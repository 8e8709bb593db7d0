// Completion scripts for shells, from the table of options. Any value that has no fixed choices may be a file.
#include <fmt/ranges.h>

#include "command.h"
#include "weft/base/error.h"

namespace weft {
namespace {

std::vector<Option> flags_of(const Command& command) {
  std::vector<Option> flags = command.options;
  std::erase_if(flags, [](const Option& option) { return option.positional; });
  flags.push_back({"json", "", static_cast<bool*>(nullptr), "Print the result as one JSON object."});
  flags.push_back({"help", "", static_cast<bool*>(nullptr), "List the options."});
  return flags;
}

bool takes_text(const Option& option) {
  return std::holds_alternative<std::string*>(option.target) ||
         std::holds_alternative<std::vector<std::string>*>(option.target);
}

/// The first sentence, to stand between single quotes, with a backslash before each of `special`.
std::string hint(std::string_view help, std::string_view special) {
  help = help.substr(0, help.find(". "));
  if (help.ends_with('.')) help.remove_suffix(1);
  std::string text;
  for (const char letter : help) {
    if (special.find(letter) != std::string_view::npos) text += '\\';
    text += letter == '\'' ? R"('\'')" : std::string(1, letter);
  }
  return text;
}

std::string bash_completions(const std::vector<Command>& commands) {
  std::string names, values, flags;
  for (const Command& command : commands) {
    names += command.name + " ";
    std::vector<std::string> all, numbers;
    for (const Option& flag : flags_of(command)) {
      all.push_back("--" + flag.name);
      const std::string pattern = fmt::format("'{} --{}'", command.name, flag.name);
      if (!flag.choices.empty())
        values += fmt::format("    {}) words='{}' ;;\n", pattern, fmt::join(flag.choices, " "));
      if (!flag.is_switch() && !takes_text(flag)) numbers.push_back(pattern);
    }
    if (!numbers.empty()) values += fmt::format("    {}) compopt +o default 2>/dev/null ;;\n", fmt::join(numbers, "|"));
    flags += fmt::format("    {}) words='{}' ;;\n", command.name, fmt::join(all, " "));
  }
  return fmt::format(R"sh(_weft() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if ((COMP_CWORD == 1)); then
    words='{}--help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _weft weft
)sh",
                     names, flags, values);
}

std::string zsh_completions(const std::vector<Command>& commands) {
  std::string names, cases;
  for (const Command& command : commands) {
    names += fmt::format("\n      '{}:{}'", command.name, hint(command.summary, ""));
    cases += fmt::format("    {}) _arguments '*:file:_files'", command.name);
    for (const Option& flag : flags_of(command)) {
      const std::string action = !flag.choices.empty() ? fmt::format("({})", fmt::join(flag.choices, " "))
                                 : takes_text(flag)    ? "_files"
                                                       : " ";
      cases += fmt::format(" \\\n      '--{}[{}]{}'", flag.name, hint(flag.help, "[]:\\"),
                           flag.is_switch() ? "" : fmt::format(":{}:{}", flag.name, action));
    }
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef weft
_weft() {{
  if ((CURRENT == 2)); then
    local -a names=({})
    _describe command names
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
# It is either loaded from $fpath at the first use, or sourced.
if [[ $funcstack[1] == _weft ]]; then _weft "$@"; else compdef _weft weft; fi
)sh",
                     names, cases);
}

std::string fish_completions(const std::vector<Command>& commands) {
  std::string text;
  for (const Command& command : commands) {
    text += fmt::format("complete -c weft -n __fish_use_subcommand -f -a {} -d '{}'\n", command.name,
                        hint(command.summary, "\\"));
    for (const Option& flag : flags_of(command)) {
      const std::string value = !flag.choices.empty() ? fmt::format(" -x -a '{}'", fmt::join(flag.choices, " "))
                                : flag.is_switch()    ? ""
                                : takes_text(flag)    ? " -r"
                                                      : " -x";
      text += fmt::format("complete -c weft -n '__fish_seen_subcommand_from {}' -l {}{} -d '{}'\n", command.name,
                          flag.name, value, hint(flag.help, "\\"));
    }
  }
  return text;
}

}  // namespace

std::string completions(const std::vector<Command>& commands, std::string_view shell) {
  if (shell == "bash") return bash_completions(commands);
  if (shell == "zsh") return zsh_completions(commands);
  if (shell == "fish") return fish_completions(commands);
  refuse("--completions: give one shell: bash, zsh or fish");
}

}  // namespace weft
