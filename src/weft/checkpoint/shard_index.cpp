#include "weft/checkpoint/shard_index.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/json.h"
#include "weft/checkpoint/folders.h"

namespace weft {

ShardIndex read_shard_index(const fs::path& path) {
  const Json json = read_json(path);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    refuse("{}: has no weight_map that lists tensors; fetch it again", path.string());
  }
  ShardIndex index;
  for (const auto& item : map->items()) {
    if (!item.value().is_string() || !is_confined_path(item.value().get_ref<const std::string&>())) {
      refuse("{}: puts {} in {}, which is not a file inside the folder; fetch the index again", path.string(),
             item.key(), dump_json(item.value()));
    }
    index[item.key()] = item.value().get<std::string>();
  }
  return index;
}

std::string format_shard_index(const ShardIndex& index, uint64_t total_bytes) {
  Json json;
  json["metadata"]["total_size"] = total_bytes;
  json["weight_map"] = index;
  return dump_json(json, 2) + "\n";
}

}  // namespace weft
