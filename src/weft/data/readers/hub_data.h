#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/base/file.h"

namespace weft {

/// A data set of the hub, as Arrow files in the cache of the `datasets` library.
struct HubData {
  /// By the split's name.
  std::map<std::string, std::vector<fs::path>> splits;
  /// The split that the name asks for, which is among them. Else empty.
  std::string chosen;
};

/// Whether a path that does not exist reads as ORG/NAME[/SUBSET][@REVISION][:SPLIT], and not as a misspelt file.
bool may_be_hub_data(const std::string& name);

/// Asks the hub only the first time, so that a name means the same files throughout a command.
HubData fetch_hub_data(const std::string& name);

}  // namespace weft
