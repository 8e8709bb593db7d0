#include "weft/sharding/manual_rule.h"

namespace weft {

FactorRule entry_rule(const Shape& local, const std::vector<Axes>& manual) {
  FactorRule rule = elementwise_rule(local, 1);
  rule.role = OpRole::handover;
  for (size_t dim = 0; dim < local.size(); ++dim) {
    DimFactors& global = rule.operands[0][dim];
    for (const AxisRef& axis : manual[dim]) {
      global.insert(global.end() - 1, static_cast<int>(rule.factors.size()));
      rule.factors.push_back({.size = axis.size, .manual_axis = axis.axis});
    }
  }
  return rule;
}

FactorRule exit_rule(const Shape& local, const std::vector<Axes>& manual) {
  FactorRule rule = entry_rule(local, manual);
  std::swap(rule.operands, rule.results);
  return rule;
}

}  // namespace weft
