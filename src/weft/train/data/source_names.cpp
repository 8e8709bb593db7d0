#include "weft/train/data/source_names.h"

#include <fmt/core.h>

#include <algorithm>

namespace weft {

std::vector<std::string> source_names(const std::vector<std::string>& paths) {
  std::vector<std::string> last_parts, names;
  for (const std::string& path : paths) last_parts.push_back((fs::path(path) / "").parent_path().filename().string());
  for (size_t i = 0; i < paths.size(); ++i) {
    names.push_back(std::ranges::count(last_parts, last_parts[i]) == 1 ? last_parts[i] : paths[i]);
    if (std::ranges::count(paths, paths[i]) > 1) names.back() += fmt::format("#{}", i);
  }
  return names;
}

std::vector<std::string> blend_names(const TrainConfig& config) {
  std::vector<std::string> names = source_names(config.data), taken;
  for (size_t i = 0; i < std::min(names.size(), config.weights.size()); ++i) {
    if (config.weights[i] > 0) taken.push_back(names[i]);
  }
  return taken;
}

}  // namespace weft
