#pragma once

#include "weft/base/file.h"

namespace weft {

/// Refuses a folder that exists and cannot be written.
void check_writable(const fs::path& folder);

/// Creates the folder, and keeps other jobs out of it while it lives. Refuses one that holds a run, unless resuming.
class RunLock {
 public:
  RunLock(const fs::path& out, bool resume);
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock();

 private:
  int descriptor_;
};

}  // namespace weft
