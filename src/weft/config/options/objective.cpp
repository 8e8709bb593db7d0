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
      {"z-loss", "W", &config.z_loss,
       "The weight of the logits' squared log-sum-exp, which keeps them from drifting. PaLM has 1e-4.", 0, any_float},
      {"router-z-loss", "W", &config.router_z_loss,
       "The same for the logits of the experts' routers, averaged over layers. ST-MoE has 1e-3.", 0, any_float},
  };
}

}  // namespace weft
