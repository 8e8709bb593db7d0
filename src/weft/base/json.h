// Declarations only. A source file that looks inside a Json includes <nlohmann/json.hpp> itself.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "weft/base/file.h"

namespace weft {

/// Keeps the order of keys. Looking one up is linear, so huge objects (a vocabulary) use nlohmann::json.
using Json = nlohmann::ordered_json;

/// Refuses malformed text, naming `place`, the line and the column.
Json parse_json(std::string_view text, std::string_view place);
nlohmann::json parse_large_json(std::string_view text, std::string_view place);
Json read_json(const fs::path& path);

/// Invalid UTF-8, as in a file's name or a model's output, becomes U+FFFD. A negative indent gives one line.
std::string dump_json(const Json& json, int indent = -1);
void write_json(const fs::path& path, const Json& json);

}  // namespace weft
