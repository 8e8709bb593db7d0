#pragma once

#include <optional>
#include <string>

#include "weft/data/jinja/value.h"

namespace weft::jinja {

/// As Python's str().
std::string to_text(const Value& value, Budget& budget);

/// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<int64_t> indent;
  std::string comma = ", ";
  std::string colon = ": ";
};

std::string to_json_text(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace weft::jinja
