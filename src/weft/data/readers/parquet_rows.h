#pragma once

#include <sys/types.h>

#include <string>

#include "weft/base/file.h"

namespace weft {

/// A Parquet file's rows as JSONL, from pyarrow in another process. The Python package names its interpreter in
/// WEFT_PYTHON, and without that the file is refused.
class ParquetRows {
 public:
  explicit ParquetRows(fs::path path);
  ParquetRows(const ParquetRows&) = delete;
  ParquetRows& operator=(const ParquetRows&) = delete;
  ~ParquetRows();

  /// Empty only at the end. Refuses if the file could not be read whole.
  std::string next_block();

 private:
  /// Returns the process's status.
  int reap();

  fs::path path_;
  pid_t process_ = -1;
  int pipe_ = -1;
};

}  // namespace weft
