#include "weft/base/json.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {
namespace {

template <typename Parsed>
Parsed parse_as(std::string_view text, std::string_view place) {
  if (text.starts_with("version https://git-lfs")) {
    refuse("{}: is a Git LFS pointer, not the file itself; run `git lfs pull`", place);
  }
  // Copying and printing recurse, so unbounded nesting would overflow the stack.
  constexpr int max_depth = 200;
  const auto limit_depth = [&](int depth, typename Parsed::parse_event_t, Parsed&) {
    if (depth > max_depth) refuse("{}: nests deeper than {} levels; check that it is the right file", place, max_depth);
    return true;
  };
  try {
    return Parsed::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    refuse("{}: is not valid JSON: {}; mend it or fetch it again", place, what.substr(what.find(']') + 2, 200));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view place) { return parse_as<Json>(text, place); }

nlohmann::json parse_large_json(std::string_view text, std::string_view place) {
  return parse_as<nlohmann::json>(text, place);
}

Json read_json(const fs::path& path) { return parse_json(read_text(path), path.string()); }

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void write_json(const fs::path& path, const Json& json) { write_file(path, dump_json(json, 2) + "\n"); }

}  // namespace weft
