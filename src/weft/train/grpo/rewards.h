#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/base/child_process.h"
#include "weft/base/error.h"
#include "weft/base/json.h"

namespace weft {

/// The run is still sound, so it saves before it stops.
class RewardError : public Error {
 public:
  using Error::Error;
};

/// The functions of --reward. python/weft/_rewards.py calls those that are Python's: in a process of its own, or for
/// the package's callables in a thread of the caller.
class Rewards {
 public:
  /// Loads them, and refuses one that cannot be. `record` is any of the data.
  Rewards(std::vector<std::string> addresses, double timeout_s, const Json& record);
  ~Rewards();

  /// `arguments` has a list for each keyword. For each function a list comes back, with null where it gave nothing.
  Json score(const Json& arguments);

 private:
  Json ask(const std::string& address, const Json* arguments);

  std::vector<std::string> addresses_;
  double timeout_s_;
  std::unique_ptr<ChildProcess> python_;
  std::string unread_;
};

/// As metrics call it.
std::string reward_name(const std::string& address);

}  // namespace weft
