// The rules of products, convolutions, transforms and decompositions.
#pragma once

#include "weft/stablehlo/rule_builder.h"

namespace weft::stablehlo {

FactorRule dot_rule(RuleBuilder& rule);
FactorRule dot_general_rule(RuleBuilder& rule);
FactorRule convolution_rule(RuleBuilder& rule);
FactorRule fft_rule(RuleBuilder& rule);
FactorRule triangular_solve_rule(RuleBuilder& rule);

/// For an op on a batch of matrices. Letters name the last dimensions of each tensor, which the op needs whole.
FactorRule batched_rule(RuleBuilder& rule, std::initializer_list<std::string_view> tensors);

/// The dimension that a convolution's input (0), kernel (1) or result (2) labels "b", "f", "i", "o", "0", "1" and so
/// on.
int64_t convolution_dim(const Operation& op, size_t tensor, std::string_view label);

}  // namespace weft::stablehlo
