#include "weft/device/cuda/module.h"

#include <string_view>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/file.h"
#include "weft/base/loaded_module.h"

namespace weft {

const CudaModule& load_cuda_module() {
  const std::string named = environment_variable("WEFT_CUDA_MODULE");
  const fs::path file = named.empty() ? find_module("libweft_cuda.so") : fs::absolute(named);
  std::error_code error;
  const char* cure = fs::exists(file, error)
                         ? "install the libraries of CUDA, cuDNN and NCCL, or add their folders to LD_LIBRARY_PATH"
                         : "run `make cuda` where the CUDA toolkit, cuDNN and NCCL are installed, or use --device cpu";
  void* entry = load_module(file, "weft_cuda_module", ModuleSymbols::hidden, "the module for --device cuda", cure);
  const CudaModule& module = *static_cast<const CudaModule*>(entry);
  if (std::string_view(module.version) != WEFT_CUDA_VERSION) {
    refuse("{}: belongs to Weft {}, but this is {}; run `make cuda` to build both from the same source", file.string(),
           module.version, WEFT_CUDA_VERSION);
  }
  return module;
}

}  // namespace weft
