#pragma once

#include <span>
#include <vector>

#include "weft/base/file.h"

namespace weft {

struct Source {
  enum class Kind : uint8_t {
    text,
    records,
    /// The name does not tell whether it is text or records.
    unknown,
    /// `path` is a Megatron prefix.
    tokens,
  };

  fs::path path;
  Kind kind;
};

/// Which files to take from a folder or a hub data set that has splits.
enum class Splits : uint8_t {
  all,
  /// All but those for validation and tests.
  training,
  /// Those for validation, or else those for tests.
  held_out,
  /// Only those for validation, so there may be none.
  validation,
};

/// Whether the name ends as that of a CSV or TSV file does, compressed or not.
bool is_csv(const fs::path& file);

/// Expands folders, fetches hub data sets, and tells each file's kind from its name. Refuses what is missing or plainly
/// not data.
std::vector<Source> list_sources(std::span<const fs::path> paths, Splits splits = Splits::all);

}  // namespace weft
