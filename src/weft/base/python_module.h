#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/base/child_process.h"

namespace weft {

/// Whether the Python package has started this program. It names its interpreter in WEFT_PYTHON.
bool has_python();

/// A module of the Python package, in a process of its own, for what only a Python library can do.
/// python/weft/_child.py is the other end.
class PythonModule {
 public:
  struct Task {
    /// Within the package, such as "_tables".
    std::string module;
    std::vector<std::string> arguments;
    /// What messages start with.
    std::string place;
    /// Why Python is needed, and the package's extra that brings the library. The bare program refuses with these.
    std::string need, extra;
  };

  explicit PythonModule(const Task& task);

  /// Of its output. Empty only at the end. Refuses if the module reports a problem or fails.
  std::string next_block();
  /// Gives it all its input, and returns the rest of its output once it has ended.
  std::string finish(std::string_view input = {});

 private:
  std::string place_;
  ChildProcess process_;
};

}  // namespace weft
