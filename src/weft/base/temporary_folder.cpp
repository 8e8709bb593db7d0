#include "weft/base/temporary_folder.h"

#include <cstdlib>

#include "weft/base/error.h"

namespace weft {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (fs::temp_directory_path() / "weft-XXXXXX").string();
  if (::mkdtemp(pattern.data()) == nullptr) refuse("{}: cannot create: {}; set TMPDIR", pattern, system_reason());
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace weft
