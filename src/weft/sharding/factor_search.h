// Searches the ways to split an op's factors for the one that moves the least data.
#pragma once

#include <functional>
#include <optional>

#include "weft/sharding/projection.h"

namespace weft {

struct Traffic {
  /// Outweighs any amount of the other.
  double pinned_bytes = 0;
  double bytes = 0;

  auto operator<=>(const Traffic&) const = default;
};

/// What it costs if the op has this tensor (operands first, then results) in this sharding.
using TrafficOf = std::function<Traffic(size_t tensor, const Sharding& sharding)>;

/// A tensor's sharding when the factors are split so. Nothing if its parts would not be boxes.
std::optional<Sharding> sharding_under(const FactorRule& rule, const FactorAxes& axes, size_t tensor);

/// Tries, for each factor, the axes that some tensor has on it, and their prefixes. Axes that all tensors of a factor
/// agree on and no other factor wants are always kept, since dropping them would repeat work. Among equally cheap
/// choices, the finest split wins.
FactorAxes cheapest_factor_axes(const Mesh& mesh, const FactorRule& rule, std::span<const Projection> tensors,
                                const TrafficOf& traffic_of);

/// Takes the axes off these factors, and gives them to the other one where that is cheapest. If no other can take them,
/// their ranks repeat the work.
FactorAxes with_whole_factors(const FactorRule& rule, FactorAxes axes, std::span<const int> whole,
                              const TrafficOf& traffic_of);

}  // namespace weft
