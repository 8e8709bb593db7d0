#include "weft/transfer/mpi/library.h"

#include <dlfcn.h>

#include "weft/base/error.h"
#include "weft/base/file.h"

namespace weft {
namespace {

/// Beside the program, in a build or an installation; else where this library was installed.
fs::path find_mpi_module() {
  fs::path name = "libweft_mpi.so";
  std::error_code error;
  const fs::path here = fs::read_symlink("/proc/self/exe", error).parent_path();
  for (const fs::path& folder : {here, here / "..", here / "../lib", fs::path(WEFT_INSTALLED_LIBRARIES)}) {
    if (fs::exists(folder / name, error)) return folder / name;
  }
  return name;
}

}  // namespace

std::shared_ptr<MpiLibrary> start_mpi() {
  // Open MPI's own plug-ins look for its symbols globally.
  void* module = dlopen(find_mpi_module().c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, mpi_module_entry);
  if (entry == nullptr) {
    refuse(
        "cannot load MPI: {}; install libopenmpi-dev and build Weft again, or start the job with torchrun's variables",
        dlerror());
  }
  return std::shared_ptr<MpiLibrary>(reinterpret_cast<MpiLibrary* (*)()>(entry)());
}

}  // namespace weft
