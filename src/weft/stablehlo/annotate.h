#pragma once

#include "weft/stablehlo/flat_program.h"

namespace weft::stablehlo {

/// The text with its shardings as `sdy` attributes. A value that has several, as in a function that is called twice,
/// gets what they share, with open dimensions.
std::string annotate(std::string_view source, const Module& module, const FlatProgram& program,
                     const std::vector<Sharding>& shardings);

}  // namespace weft::stablehlo
