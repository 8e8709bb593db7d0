// The graphs that start and update the weights. They are written as if everything lay as the optimizer's state does;
// a Module adds the moves from and to the buffers.
#pragma once

#include <array>
#include <span>
#include <string>

#include "weft/models/builder.h"
#include "weft/ops/adamw.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

struct ShardedParameter {
  Parameter parameter;
  Sharding sharding;
};

/// The input of the update that holds an AdamWStep, and its output.
inline constexpr std::string_view adamw_step_name = "adamw_step";
inline constexpr std::string_view squared_norm_name = "squared_norm";

/// The buffers of Adam's first and second moments.
std::array<std::string, 2> moment_names(const std::string& weight);

ShardedGraph random_weights_graph(std::span<const ShardedParameter> parameters, uint64_t seed);
ShardedGraph zero_moments_graph(std::span<const ShardedParameter> parameters);
/// Reshards are still implicit in the result.
ShardedGraph update_graph(std::span<const ShardedParameter> parameters, const AdamWSettings& settings);

}  // namespace weft
