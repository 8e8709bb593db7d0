#pragma once

#include "weft/graph/einsum_op.h"
#include "weft/graph/graph.h"

namespace weft {

enum class WeightOrder : uint8_t { out_in, in_out };

constexpr WeightOrder transposed(WeightOrder order) {
  return order == WeightOrder::out_in ? WeightOrder::in_out : WeightOrder::out_in;
}

struct MatrixProduct : EinsumOp {
  double flops(Types inputs) const override { return 2 * volume(inputs); }
  bool takes_addend(size_t /*result*/) const override { return true; }
};

/// (x, weight) -> y, summing over the last `in_rank` dimensions of x. Its input gradient is a Linear too.
struct Linear final : MatrixProduct {
  Linear(size_t in_rank, WeightOrder order) : in_rank(in_rank), order(order) {}
  std::string_view name() const override { return "linear"; }
  std::string attributes() const override { return order == WeightOrder::out_in ? "" : "in_out"; }
  Signature signature() const override {
    return {.equation = order == WeightOrder::out_in ? "RI,OI->RO" : "RI,IO->RO", .ranks = {{'I', in_rank}}};
  }
  void differentiate(Backward& backward) const override;

  size_t in_rank;
  WeightOrder order;
};

/// (a, b) -> aᵀ·b, summing over the first `row_rank` dimensions of both.
struct LinearWeightGrad final : MatrixProduct {
  explicit LinearWeightGrad(size_t row_rank) : row_rank(row_rank) {}
  std::string_view name() const override { return "linear_weight_grad"; }
  Signature signature() const override { return {.equation = "RA,RB->AB", .ranks = {{'R', row_rank}}}; }

  size_t row_rank;
};

Tensor linear(Tensor x, Tensor weight, size_t in_rank = 1, WeightOrder order = WeightOrder::out_in);

}  // namespace weft
