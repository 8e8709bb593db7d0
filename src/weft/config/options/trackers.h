#pragma once

#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// Where a run's metrics are sent.
struct TrackerConfig {
  std::vector<std::string> report_to;
  std::string tracker_project;
  std::string run_name;
};

Options tracker_rows(TrackerConfig& config);

}  // namespace weft
