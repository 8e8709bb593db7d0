#include "weft/train/log/trackers.h"

#include <set>
#include <string>
#include <utility>

#include "weft/base/error.h"

namespace weft {

Trackers::Trackers(const TrainConfig& config) {
  std::set<std::string> names;
  for (const std::string& name : config.report_to) {
    names.insert(name);
    // Lists add up, so this is how a flag overrides a run file.
    if (name == "none") names.clear();
  }
  for (const auto& [option, value] :
       {std::pair("tracker-project", config.tracker_project), {"run-name", config.run_name}}) {
    if (config.report_to.empty() && !value.empty())
      refuse("--{}: is for a tracker; add --report-to, or drop it", option);
  }
  for (const std::string& name : names) {
    const bool is_inherited = config.inherited.contains("report-to");
    const std::string place =
        fmt::format("--report-to {}{}", name, is_inherited ? ", as saved (`none` turns it off)" : "");
    followers_.emplace_back(PythonModule::Task{
        "_trackers",
        {name, config.out, config.tracker_project, config.run_name, config.resume ? "resume" : "new"},
        place,
        "needs that tracker's client",
        name});
    // It answers before it loads the client, or talks to anyone.
    followers_.back().next_block();
  }
}

Trackers::~Trackers() {
  for (PythonModule& follower : followers_) {
    try {
      follower.finish(outcome_);
    } catch (const std::exception& error) {
      warn(error.what());
    }
  }
}

}  // namespace weft
