#include "cuda/binders.h"

#include <vector>

#include "weft/base/error.h"

namespace weft::cuda {

Kernel bind(Context& context, const KernelCall& call) {
  const std::vector<decltype(&bind_kernel)> binders = {bind_kernel};
  for (const auto binder : binders) {
    if (std::optional<Kernel> kernel = binder(context, call)) return std::move(*kernel);
  }
  fail("the CUDA device has no kernel for {}", call.op->name());
}

}  // namespace weft::cuda
