#pragma once

#include <vector>

namespace weft {

struct PairUnit;

/// The real micro-kernels of AMX and AVX512-BF16, on instructions that are emulated in plain C++.
std::vector<const PairUnit*> emulated_pair_units();

}  // namespace weft
