#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "weft/data/readers/sources.h"

namespace weft {

/// What was left out of some sources for one reason.
struct Skip {
  /// Such as "empty documents".
  std::string what;
  int64_t count = 0;
  /// Of the first few, the source's index and the line, which is 0 for a whole file.
  std::vector<std::pair<size_t, int64_t>> places;
};

void add_skip(std::vector<Skip>& skips, std::string_view what, size_t source, int64_t line);
void warn_of_skips(std::span<const Skip> skips, std::span<const Source> sources);

/// For messages.
std::string describe(std::span<const Source> sources);

}  // namespace weft
