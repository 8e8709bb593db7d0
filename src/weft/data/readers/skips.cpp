#include "weft/data/readers/skips.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/base/error.h"

namespace weft {

void add_skip(std::vector<Skip>& skips, std::string_view what, size_t source, int64_t line) {
  constexpr size_t most_places = 10;
  auto skip = std::ranges::find(skips, what, &Skip::what);
  if (skip == skips.end()) skip = skips.insert(skip, Skip{std::string(what)});
  ++skip->count;
  if (skip->places.size() < most_places) skip->places.emplace_back(source, line);
}

void warn_of_skips(std::span<const Skip> skips, std::span<const Source> sources) {
  for (const Skip& skip : skips) {
    std::vector<std::string> places;
    for (const auto& [source, line] : skip.places) {
      const std::string file = sources[source].path.string();
      places.push_back(line == 0 ? file : fmt::format("{}line {}", sources.size() > 1 ? file + ": " : "", line));
    }
    if (skip.count > std::ssize(places)) places.emplace_back("...");
    warn(fmt::format("{}: {} skipped: {} ({})", describe(sources), skip.what, skip.count, fmt::join(places, ", ")));
  }
}

std::string describe(std::span<const Source> sources) {
  const std::string first = sources.front().path.string();
  return sources.size() == 1 ? first : fmt::format("{} and {} more files", first, sources.size() - 1);
}

}  // namespace weft
