#include "weft/data/draft.h"

#include <random>

#include "weft/base/error.h"

namespace weft {
namespace {

File create_hidden_file(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse("{}: cannot create the folder: {}; choose another --out", folder.string(), error.message());
  std::random_device random;
  return File::create(folder / fmt::format(".weft-{:08x}{:08x}.partial", random(), random()));
}

}  // namespace

Draft::Draft(const fs::path& folder, Naming naming) : file(create_hidden_file(folder)) {
  if (naming == nameless) unlink();
}

void Draft::unlink() const {
  std::error_code ignored;
  fs::remove(file.path(), ignored);
}

void Draft::publish(const fs::path& path) const {
  std::error_code error;
  fs::rename(file.path(), path, error);
  if (error) fail("{}: cannot write: {}; check the path and its permissions", path.string(), error.message());
}

}  // namespace weft
