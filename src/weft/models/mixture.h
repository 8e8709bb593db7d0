#pragma once

#include <optional>
#include <string>

#include "weft/models/builder.h"
#include "weft/models/config.h"
#include "weft/ops/routing.h"

namespace weft {

/// A layer of gated MLPs, the experts, of which a router picks a few for each token.
struct Mixture {
  /// What files call the layer and an expert's three matrices.
  struct Names {
    std::string layer = "mlp", gate = "gate_proj", up = "up_proj", down = "down_proj";
  };

  /// `output_deviation` replaces `deviation` for the last matrix.
  Tensor operator()(ModelBuilder& m, Tensor x, Activation activation, float deviation,
                    std::optional<float> output_deviation = {}) const;

  int64_t experts = 0;
  /// Of one expert's hidden layer.
  int64_t width = 0;
  RoutingRule routing;
  double balance_weight = 0;
  Names names;
};

/// Reads the count of experts, the count for each token and the balance loss. The first two have these defaults.
Mixture read_mixture(const Config& config, int64_t experts, int64_t per_token);

}  // namespace weft
