#pragma once

#include "weft/stablehlo/syntax.h"

namespace weft::stablehlo {

/// The rule of an op without control flow: the one in its `sdy.sharding_rule` attribute, or else ours for its name.
/// Nothing if the op is unknown.
std::optional<FactorRule> find_rule(const Operation& op, Types operands);

/// The op with which a `reduce` or `scatter` combines two elements, such as "maximum", if it is one that can also
/// combine the terms of several devices. Otherwise "". The terms of all other ops are added.
std::string_view combiner_of(const Operation& op);

/// Lets nothing through, and needs every tensor whole.
FactorRule barrier_rule(const Operation& op, Types operands);

}  // namespace weft::stablehlo
