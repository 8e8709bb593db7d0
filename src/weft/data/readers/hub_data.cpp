#include "weft/data/readers/hub_data.h"

#include <algorithm>
#include <cctype>
#include <mutex>
#include <nlohmann/json.hpp>

#include "weft/base/json.h"
#include "weft/base/python_module.h"

namespace weft {

bool may_be_hub_data(const std::string& name) {
  const std::string repository = name.substr(0, name.find_first_of("@:"));
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const auto slashes = std::ranges::count(repository, '/');
  return (slashes == 1 || slashes == 2) && std::ranges::all_of(repository, is_allowed) &&
         std::isalnum(static_cast<unsigned char>(repository[0])) != 0 && !repository.ends_with('/') &&
         !fs::exists(repository.substr(0, repository.find('/')));
}

HubData fetch_hub_data(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, HubData> known;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(name); found != known.end()) return found->second;
  PythonModule python({"_hub_data",
                       {name},
                       name + ": no such file or folder here",
                       "it may be a data set of the hub, which Weft fetches through `datasets`",
                       "datasets"});
  const Json answer = parse_json(python.finish(), name);
  HubData data{.chosen = answer.at("chosen")};
  for (const auto& split : answer.at("splits").items()) {
    std::vector<fs::path>& files = data.splits[split.key()];
    for (const Json& file : split.value()) files.emplace_back(file.get<std::string>());
  }
  return known[name] = data;
}

}  // namespace weft
