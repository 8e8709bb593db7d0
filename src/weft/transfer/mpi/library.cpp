#include "weft/transfer/mpi/library.h"

#include <dlfcn.h>

#include "weft/base/error.h"
#include "weft/base/file.h"

namespace weft {
namespace {

/// The file that holds this code: the program, or a shared object such as the Python extension.
fs::path own_file() {
  Dl_info info{};
  std::error_code error;
  const bool found = dladdr(reinterpret_cast<void*>(&own_file), &info) != 0;
  return found && fs::path(info.dli_fname).extension() == ".so" ? fs::path(info.dli_fname)
                                                                : fs::read_symlink("/proc/self/exe", error);
}

/// Beside this code, in a build or an installation; else where this library was installed.
fs::path find_mpi_module() {
  fs::path name = "libweft_mpi.so";
  std::error_code error;
  const fs::path here = own_file().parent_path();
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
