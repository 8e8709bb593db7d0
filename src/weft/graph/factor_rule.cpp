#include "weft/graph/factor_rule.h"

#include <numeric>

namespace weft {
namespace {

/// Walks over one side of a reshape, major dimension first, handing out its extent factor by factor.
struct ReshapeSide {
  const Shape& shape;
  TensorFactors& dims;
  size_t dim = 0;
  int64_t covered = 1;     // the product of all factors so far
  int64_t dim_covers = 1;  // what `covered` will be when `dim` is complete

  int64_t left() const { return dim_covers / covered; }
  void take(FactorRule& rule, int64_t size) {
    dims[dim - 1].push_back(static_cast<int>(rule.factors.size()) - 1);
    covered *= size;
  }
  void take_alone(FactorRule& rule, int64_t size) {
    rule.factors.push_back({size, FactorKind::need_replication});
    take(rule, size);
  }
  void open_next_dim(FactorRule& rule) {
    while (left() == 1 && dim < shape.size()) {
      dim_covers *= shape[dim++];
      if (left() == 1) take_alone(rule, 1);
    }
  }
};

}  // namespace

FactorRule elementwise_rule(const Shape& shape, size_t operands, size_t results) {
  FactorRule rule{.role = OpRole::elementwise};
  TensorFactors dims;
  for (const int64_t size : shape) {
    dims.push_back({static_cast<int>(rule.factors.size())});
    rule.factors.push_back({size});
  }
  rule.operands.assign(operands, dims);
  rule.results.assign(results, dims);
  return rule;
}

FactorRule reshape_rule(const Shape& from, const Shape& to) {
  FactorRule rule{
      .operands = {TensorFactors(from.size())}, .results = {TensorFactors(to.size())}, .role = OpRole::rearrange};
  if (element_count(from) == 0) return rule;
  ReshapeSide in{from, rule.operands[0]};
  ReshapeSide out{to, rule.results[0]};
  while (true) {
    in.open_next_dim(rule);
    out.open_next_dim(rule);
    if (in.left() == 1 && out.left() == 1) return rule;
    const int64_t shared = std::gcd(in.left(), out.left());
    if (in.covered == out.covered && shared > 1) {
      rule.factors.push_back({shared});
      in.take(rule, shared);
      out.take(rule, shared);
      continue;
    }
    // The sides disagree, as in 6x4 -> 4x6. The one behind goes on alone, no further than where they can meet again.
    ReshapeSide& behind = in.covered <= out.covered ? in : out;
    const ReshapeSide& ahead = &behind == &in ? out : in;
    const int64_t gap = ahead.covered / behind.covered;
    const bool can_meet = gap > 1 && ahead.covered % behind.covered == 0 && behind.left() % gap == 0;
    behind.take_alone(rule, can_meet ? gap : behind.left());
  }
}

}  // namespace weft
