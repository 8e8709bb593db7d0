#include "weft/config/options/objective.h"

namespace weft {

Options objective_rows(ObjectiveConfig& config) {
  return {
      {"dropout", "X", &config.dropout, "Replaces each dropout probability of config.json.", 0, 0.99},
      {"aux-loss", "X", &config.aux_loss,
       "The weight of the experts' balance loss. Default: config.json's or 0.01 (1e-4 beside a selection bias) for "
       "random weights; for pretrained "
       "ones 0, unless it has output_router_logits.",
       0, any_float},
      {"router-bias-rate", "X", &config.router_bias_rate,
       "How far a step moves the routers' selection bias towards even load. Default: 1e-3 for random weights, else 0.",
       0, 1},
      {"mtp-loss", "W", &config.mtp_loss,
       "The weight of multi-token prediction. At 0 its layers go into the export unchanged.", 0, any_float},
  };
}

}  // namespace weft
