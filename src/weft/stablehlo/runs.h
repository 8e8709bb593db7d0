#pragma once

#include "weft/stablehlo/flat_program.h"

namespace weft::stablehlo {

/// How often something runs in one call of the program.
struct Runs {
  /// Counts stop here, so that they cannot overflow.
  static constexpr int64_t most = int64_t{1} << 62;

  /// A branch, or a loop whose trips depend on the data, counts once, and then the number is not `known`.
  int64_t count = 1;
  bool known = true;
};

/// One for each region. A loop's trips are known if a counter goes from one constant to another in constant steps.
std::vector<Runs> count_runs(const FlatProgram& program);

}  // namespace weft::stablehlo
