#include "weft/ops/fill.h"

#include <fmt/core.h>

namespace weft {

std::string Fill::attributes() const { return fmt::format("{}", value); }

Tensor fill(Graph& graph, Shape shape, float value) {
  return graph.add(std::make_shared<Fill>(std::move(shape), value), {})[0];
}

Tensor random_normal(Graph& graph, Shape shape, float deviation, uint64_t key) {
  return graph.add(std::make_shared<RandomNormal>(std::move(shape), deviation, key), {})[0];
}

}  // namespace weft
