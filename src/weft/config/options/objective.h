#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// What the loss is made of.
struct ObjectiveConfig {
  std::optional<double> dropout;
  std::optional<double> aux_loss, router_bias_rate;
  double mtp_loss = 0, z_loss = 0, router_z_loss = 0;
};

Options objective_rows(ObjectiveConfig& config);

}  // namespace weft
