#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// Saving, stopping, resuming and exporting.
struct RunConfig {
  std::string out = "runs/default";
  int64_t save_every = 500;
  int64_t keep_checkpoints = 3;
  int64_t keep_every = 0;
  bool no_save = false;
  std::optional<int64_t> stop_after;
  std::optional<double> stop_after_minutes;
  int64_t patience = 0;
  bool resume = false;
  std::string resume_from;
  std::vector<std::string> allow_change;
  int64_t max_restarts = 0;
  double stuck_timeout = 1800;
  int64_t max_skips = 3;
  bool trace = false;
  std::string exported = "last";
  std::string export_dtype = "auto";
};

Options run_rows(RunConfig& config);
Option export_dtype_option(std::string& target);

}  // namespace weft
