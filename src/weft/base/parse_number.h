#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace weft {

/// Nothing unless the whole word is a number that fits the type.
template <typename Number>
std::optional<Number> parse_exactly(std::string_view word) {
  Number number{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

}  // namespace weft
