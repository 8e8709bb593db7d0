#pragma once

#include "weft/base/file.h"

namespace weft {

/// A hidden file that is removed with the object, unless it is published. What has mapped it can go on reading.
class Draft {
 public:
  /// A nameless one cannot be published, and not even a killed process leaves it behind.
  enum Naming : uint8_t { named, nameless };

  /// Creates the folder if need be.
  Draft(const fs::path& folder, Naming naming);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(); }

  void publish(const fs::path& path) const;

  File file;

 private:
  void unlink() const;
};

}  // namespace weft
