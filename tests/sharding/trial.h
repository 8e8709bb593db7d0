// Runs a graph and its gradients on real processes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/compile/module.h"
#include "weft/sharding/propagation.h"

namespace weft {

/// A graph whose first output is a scalar. It is differentiated for all its f32 inputs.
struct Trial {
  Graph graph;
  Annotations annotations;
  Strategy strategy = Strategy::shardy;
};

/// Propagates, partitions and differentiates. Outputs and gradients are gathered whole on every rank.
Module partition(const Trial& trial, const Mesh& mesh);

/// The outputs and gradients, by name.
using Outcome = std::map<std::string, std::vector<float>>;

/// Starts the ranks once, for modules that all have that many. An input's elements follow from its name; those of
/// an i32 input are below 3. Returns what the last rank computed.
std::vector<Outcome> run_modules(const std::vector<Module>& modules);

/// Compares up to the rounding of fp32 sums in another order.
void expect_same_outcome(const Outcome& found, const Outcome& expected);

}  // namespace weft
