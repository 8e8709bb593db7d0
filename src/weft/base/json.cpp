#include "weft/base/json.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/limits.h"
#include "weft/base/text.h"

namespace weft {
namespace {

template <typename Parsed>
Parsed parse_as(std::string_view text, std::string_view place, size_t most_keys) {
  if (text.starts_with("version https://git-lfs")) {
    refuse("{}: is a Git LFS pointer, not the file itself; run `git lfs pull`", place);
  }
  check_json_limits(text, place, most_keys);
  try {
    return Parsed::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    refuse("{}: is not valid JSON: {}; mend it or fetch it again", place, what.substr(what.find(']') + 2, 200));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view place) {
  // Reading this many ordered keys takes seconds, and the time grows with their square.
  return parse_as<Json>(text, place, 1 << 15);
}

nlohmann::json parse_large_json(std::string_view text, std::string_view place) {
  return parse_as<nlohmann::json>(text, place, 1 << 22);
}

Json read_json(const fs::path& path) { return parse_json(read_text(path), path.string()); }

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void write_json(const fs::path& path, const Json& json) { write_file(path, dump_json(json, 2) + "\n"); }

}  // namespace weft
