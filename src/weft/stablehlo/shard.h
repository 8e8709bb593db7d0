#pragma once

#include <string>

#include "weft/base/file.h"
#include "weft/sharding/propagation.h"

namespace weft {

/// The form in which the program is printed.
enum class Emit : uint8_t {
  comments,     // as it is, with each value's sharding in a comment
  mlir,         // with the shardings as attributes
  partitioned,  // as the program of one device
};

/// Propagates the `sdy` annotations of a StableHLO file. Returns its text and then its collectives in comments, or
/// the same as one JSON object; either ends with a newline. Warns of unknown ops.
std::string shard_stablehlo(const fs::path& path, Strategy strategy, bool json, Emit emit = Emit::comments);

}  // namespace weft
