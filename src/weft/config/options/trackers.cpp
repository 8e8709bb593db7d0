#include "weft/config/options/trackers.h"

namespace weft {

Options tracker_rows(TrackerConfig& config) {
  return {
      {.name = "report-to",
       .placeholder = "TRACKER...",
       .target = &config.report_to,
       .help = "Also send the metrics there, through the tracker's own client in the Python package.",
       .choices = {"mlflow", "wandb", "none"}},
      {"tracker-project", "NAME", &config.tracker_project,
       "MLflow's experiment, or W&B's project, which may be ENTITY/PROJECT. Default: what the tracker's environment "
       "variables name, or weft."},
      {"run-name", "NAME", &config.run_name, "What the tracker calls the run. Default: the name of --out."},
  };
}

}  // namespace weft
