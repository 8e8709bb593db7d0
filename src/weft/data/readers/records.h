#pragma once

#include <functional>
#include <span>
#include <string>

#include "weft/base/json.h"
#include "weft/data/readers/sources.h"

namespace weft {

/// Calls `take` with every member of each record, and with its file and line. A table's header is the
/// line that names `usual` columns.
void for_each_record(std::span<const fs::path> paths, Splits splits, std::span<const std::string> usual,
                     const std::function<void(Json record, std::string place)>& take);

/// Refuses a record that lacks it, and suggests the nearest name. `cure` follows "mend it, or".
const Json& need_member(const Json& record, const std::string& key, std::string_view place, std::string_view cure);

}  // namespace weft
