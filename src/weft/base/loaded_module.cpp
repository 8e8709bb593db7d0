#include "weft/base/loaded_module.h"

#include <dlfcn.h>

#include "weft/base/error.h"
#include "weft/base/file.h"

namespace weft {
namespace {

/// The file that holds this code: the program, or a shared object such as the Python extension.
fs::path file_of_this_code() {
  Dl_info info{};
  std::error_code error;
  const bool found = dladdr(reinterpret_cast<void*>(&file_of_this_code), &info) != 0;
  return found && fs::path(info.dli_fname).extension() == ".so" ? fs::path(info.dli_fname)
                                                                : fs::read_symlink("/proc/self/exe", error);
}

}  // namespace

fs::path find_module(std::string_view name) {
  std::error_code error;
  const fs::path here = file_of_this_code().parent_path();
  for (const fs::path& folder : {here, here / "..", here / "../lib", fs::path(WEFT_INSTALLED_LIBRARIES)}) {
    if (fs::exists(folder / name, error)) return folder / name;
  }
  return name;
}

void* load_module(const fs::path& file, const char* entry, ModuleSymbols symbols, std::string_view what,
                  std::string_view cure) {
  void* module = dlopen(file.c_str(), RTLD_NOW | (symbols == ModuleSymbols::global ? RTLD_GLOBAL : RTLD_LOCAL));
  void* address = module == nullptr ? nullptr : dlsym(module, entry);
  if (address == nullptr) refuse("cannot load {}: {}; {}", what, dlerror(), cure);
  return address;
}

}  // namespace weft
