#include "weft/sharding/projection.h"

#include <algorithm>
#include <utility>

#include "weft/sharding/axes.h"

namespace weft {

Projection project(const FactorRule& rule, const TensorFactors& factors, const std::vector<Axes>& dims) {
  Projection projection;
  projection.reserve(factors.size());
  for (size_t dim = 0; dim < factors.size(); ++dim) {
    Axes rest = dims[dim];
    for (const int factor : factors[dim]) {
      if (factor == factors[dim].back()) {
        projection.push_back({factor, dim, std::exchange(rest, {}), true});
        break;
      }
      const int64_t size = rule.factors[factor].size;
      FactorShare& share = projection.emplace_back(FactorShare{factor, dim, dividing_prefix(rest, size), false});
      rest = after_prefix(rest, share.axes);
      if (part_count(share.axes) < size && !rest.empty()) {
        share.overflow = std::exchange(rest, {});
        break;
      }
    }
  }
  return projection;
}

std::vector<Axes> join_factors(const FactorRule& rule, const Projection& projection, size_t rank) {
  std::vector<Axes> dims(rank);
  size_t finished_dim = rank;
  for (const FactorShare& share : projection) {
    if (share.dim == finished_dim) continue;
    append(dims[share.dim], share.axes);
    append(dims[share.dim], share.overflow);
    if (part_count(share.axes) < rule.factors[share.factor].size) finished_dim = share.dim;
  }
  return dims;
}

const FactorShare* find_share(const Projection& projection, int factor) {
  const auto share = std::ranges::find(projection, factor, &FactorShare::factor);
  return share == projection.end() ? nullptr : &*share;
}

const TensorFactors& factors_of_tensor(const FactorRule& rule, size_t tensor) {
  return tensor < rule.operands.size() ? rule.operands[tensor] : rule.results[tensor - rule.operands.size()];
}

}  // namespace weft
