#pragma once

#include "weft/sharding/propagation.h"
#include "weft/stablehlo/flat_program.h"

namespace weft::stablehlo {

/// The sharding of each of the program's values.
std::vector<Sharding> propagate_program(const FlatProgram& program, Strategy strategy);

}  // namespace weft::stablehlo
