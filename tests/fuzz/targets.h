// Each parser as a function of bytes. libFuzzer drives them in `make fuzz`, and a few seeded mutations in `make test`.
#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/file.h"

namespace weft {

using Seeds = std::vector<std::string>;

struct FuzzTarget {
  std::string name;
  /// Valid inputs to start from.
  Seeds (*seeds)();
  /// Reads the input and uses the result. It may throw an InputError, and anything else is a finding.
  void (*run)(std::string_view input);
};

std::vector<FuzzTarget> stored_format_targets();
std::vector<FuzzTarget> written_format_targets();
FuzzTarget wire_target();
std::vector<FuzzTarget> fuzz_targets();

/// Writes a file in this process's own temporary folder.
fs::path input_file(const fs::path& name, std::string_view content);
fs::path repository_file(const fs::path& name);

template <typename T>
std::string stored_bytes(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

/// Changes a whole number, word or line, which changes of single bytes seldom do without breaking the syntax.
std::string mutated(std::string text, std::minstd_rand& random);

}  // namespace weft
