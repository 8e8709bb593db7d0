#include "weft/transfer/mpi/library.h"

#include "weft/base/loaded_module.h"

namespace weft {

std::shared_ptr<MpiLibrary> start_mpi() {
  // Open MPI's own plug-ins look for its symbols globally.
  void* entry = load_module(find_module("libweft_mpi.so"), mpi_module_entry, ModuleSymbols::global, "MPI",
                            "install libopenmpi-dev and build Weft again, or start the job with torchrun's variables");
  return std::shared_ptr<MpiLibrary>(reinterpret_cast<MpiLibrary* (*)()>(entry)());
}

}  // namespace weft
