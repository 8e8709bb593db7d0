// The ops that --exact puts where a layout may split a sum. Their partial results add up alike in any order.
#pragma once

#include <memory>

#include "weft/graph/einsum_op.h"

namespace weft {

/// The one result of another op, as binned sums. A term is what that op gives for one sample, or for a Combine one row.
struct ExactSum final : Op {
  ExactSum(std::shared_ptr<const Op> terms, int digit_bits, std::vector<bool> by_sample = {})
      : terms(std::move(terms)), digit_bits(digit_bits), by_sample(std::move(by_sample)) {}
  std::string_view name() const override { return terms->name(); }
  std::string attributes() const override { return "exact"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {{DType::binned, terms->infer(inputs)[0].shape}};
  }
  FactorRule rule(Types inputs) const override { return terms->rule(inputs); }
  OpTraits traits() const override { return {terms->traits().input_types}; }
  double flops(Types inputs) const override { return terms->flops(inputs); }
  /// Only to the result itself.
  bool can_accumulate(size_t /*result*/) const override { return true; }

  std::shared_ptr<const Op> terms;
  int digit_bits;
  /// Which inputs have the samples. If none has, the sums are 0.
  std::vector<bool> by_sample;
};

/// Binned sums -> floats.
struct RoundSum final : EinsumOp {
  explicit RoundSum(int digit_bits, bool is_activation = false)
      : digit_bits(digit_bits), is_activation(is_activation) {}
  std::string_view name() const override { return "round_sum"; }
  OpTraits traits() const override { return {"*", is_activation ? "h" : "f"}; }
  Signature signature() const override { return {.equation = "R->R", .elementwise = true}; }

  int digit_bits;
  bool is_activation;
};

/// A sum of f32 numbers without any rounding has this many binary digits. Each is held as an f32, so any collective
/// adds millions of such sums exactly.
inline constexpr int64_t sum_digits = 320;

/// (digits, binned sums) -> those digits plus the digits of Σ x², where each x and its square are rounded to f32.
struct SquareDigits final : EinsumOp {
  explicit SquareDigits(int digit_bits) : digit_bits(digit_bits) {}
  std::string_view name() const override { return "square_digits"; }
  OpTraits traits() const override { return {"f*", "f"}; }
  Signature signature() const override { return {"d,R->d", "d"}; }
  bool passes_partial_sums() const override { return true; }

  int digit_bits;
};

/// digits -> the number
struct FromDigits final : EinsumOp {
  std::string_view name() const override { return "from_digits"; }
  OpTraits traits() const override { return {"f", "f"}; }
  Signature signature() const override { return {"d->", "d"}; }
};

/// The same value, which is then made in f32 whichever of its readers a pass leaves with it.
struct KeepF32 final : Op {
  std::string_view name() const override { return "keep_f32"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  FactorRule rule(Types inputs) const override { return elementwise_rule(inputs[0].shape, 1); }
  OpTraits traits() const override { return {"f", "f"}; }
  bool is_view() const override { return true; }
};

}  // namespace weft
