#pragma once

#include "weft/stablehlo/flat_program.h"

namespace weft::stablehlo {

/// What Shardy does after it propagates, where a value cannot have the sharding that it was given: at the border of a
/// function or manual computation, and after a concatenation.
void settle(const FlatProgram& program, std::vector<Sharding>& shardings);

/// Gives all devices parts of one size, as one program for all of them needs. Arguments and results keep whole axes
/// only, and are refused if their annotations ask for more.
void settle_for_partitioning(const Function& entry, const FlatProgram& program, std::vector<Sharding>& shardings);

}  // namespace weft::stablehlo
