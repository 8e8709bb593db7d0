#pragma once

#include "weft/graph/factor_rule.h"
#include "weft/sharding/sharding.h"

namespace weft {

/// The rule between a global tensor, the operand, and the local one that a manual computation sees. `manual` gives
/// each dimension's manual axes, which are whole axes. Other axes split both tensors alike, and pass through.
FactorRule entry_rule(const Shape& local, const std::vector<Axes>& manual);
/// The same from local to global.
FactorRule exit_rule(const Shape& local, const std::vector<Axes>& manual);

}  // namespace weft
