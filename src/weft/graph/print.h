#pragma once

#include <functional>
#include <string>

#include "weft/graph/graph.h"

namespace weft {

/// One line for each input, node and output. `note` may add text, such as a sharding, after each value's type.
std::string to_string(const Graph& graph, const std::function<std::string(ValueId)>& note = {});

/// A value's name, or else its op and scope, for messages.
std::string describe(const Graph& graph, ValueId id);

}  // namespace weft
