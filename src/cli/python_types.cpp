#include <fmt/ranges.h>

#include <cctype>

#include "python_call.h"

namespace weft {
namespace {

struct PythonType {
  const Option& option;

  std::string operator()(bool* /*target*/) const { return "bool"; }
  std::string operator()(int64_t* /*target*/) const { return "int"; }
  std::string operator()(double* /*target*/) const { return "float"; }
  std::string operator()(std::string* /*target*/) const {
    if (option.name == "model") return "Text | Model";
    if (option.name == "prompts") return "Data";
    return option.choices.empty() ? "Text" : fmt::format(R"(Literal["{}"])", fmt::join(option.choices, R"(", ")"));
  }
  template <typename Value>
  std::string operator()(std::optional<Value>* /*target*/) const {
    return (*this)(static_cast<Value*>(nullptr)) + " | None";
  }
  template <typename Value>
  std::string operator()(std::vector<Value>* /*target*/) const {
    if (option.name == "data" || option.name == "val-data") return "Data";
    if (option.name == "reward") return "Reward | Sequence[Reward]";
    if (option.has_pairs) return "str | Sequence[str] | Mapping[str, object]";
    return fmt::format("{0} | Sequence[{0}]", (*this)(static_cast<Value*>(nullptr)));
  }
};

}  // namespace

std::string python_types(const std::vector<Command>& commands) {
  std::string text = fmt::format(R"(# Made by `make reference` from the table of options.
# ruff: noqa: E501
# fmt: off
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from weft._model import Model

__version__ = "{}"

Text = str | PathLike[str]
# A path, records, a mapping of splits to records, or a list of those.
Data = Text | Iterable[Any]
Reward = str | Callable[..., Any]
)",
                                 WEFT_VERSION);
  for (const Command& command : commands) {
    std::string name = command.name;
    if (name != "train" && name != "eval" && name != "generate" && name != "plan" && name != "shard") continue;
    name[0] = static_cast<char>(std::toupper(name[0]));
    text += fmt::format("\n\nclass {}Options(TypedDict, total=False):\n", name);
    for (const Option& option : command.options) {
      if (option.positional) continue;
      text += fmt::format("    {}: {}\n    r\"\"\"{} \"\"\"\n", option.key(),
                          std::visit(PythonType{option}, option.target), option.description());
    }
  }
  return text;
}

}  // namespace weft
