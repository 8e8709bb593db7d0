#include "weft/graph/factor_rule.h"

#include <algorithm>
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
  /// Goes on alone, no further than where it can meet the other side again, with `shared` left for both.
  void catch_up(FactorRule& rule, int64_t other_covered, int64_t shared) {
    const bool can_meet = other_covered % covered == 0 && left() % (other_covered / covered) == 0;
    const int64_t own = left() > shared ? left() / shared : left();
    take_alone(rule, can_meet ? other_covered / covered : own);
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
    if (in.covered != out.covered) {
      (in.covered < out.covered ? in : out).catch_up(rule, std::max(in.covered, out.covered), shared);
    } else if (shared > 1) {
      rule.factors.push_back({shared});
      in.take(rule, shared);
      out.take(rule, shared);
    } else {
      // The sides part, as in 6x4 -> 4x6 after the factor 2.
      in.take_alone(rule, in.left());
      out.take_alone(rule, out.left());
    }
  }
}

}  // namespace weft
