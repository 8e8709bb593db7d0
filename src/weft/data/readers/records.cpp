#include "weft/data/readers/records.h"

#include <fmt/ranges.h>

#include "weft/base/error.h"
#include "weft/data/readers/record_reader.h"

namespace weft {

void for_each_record(std::span<const fs::path> paths, Splits splits, std::span<const std::string> usual,
                     const std::function<void(Json record, std::string place)>& take) {
  for (const Source& source : list_sources(paths, splits)) {
    if (source.kind == Source::Kind::tokens)
      refuse("{}: is token data, which has no records; give JSONL or a table", source.path.string());
    TextReader text(source.path);
    RecordReader reader(text);
    while (std::optional<Record> record = reader.next(usual, true))
      take(std::move(record->values), fmt::format("{}: line {}", text.name(), record->line));
  }
}

const Json& need_member(const Json& record, const std::string& key, std::string_view place, std::string_view cure) {
  if (record.contains(key)) return record[key];
  std::vector<std::string> keys;
  for (const auto& item : record.items()) keys.push_back(item.key());
  const std::string nearest = nearest_word(key, keys);
  refuse("{}: the record has no field \"{}\", only [{}]; {}, or {}", place, key, fmt::join(keys, ", "),
         nearest.empty() ? "mend it" : "rename " + nearest, cure);
}

}  // namespace weft
