#include "cuda/context.h"

#include "weft/base/error.h"

namespace weft::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  // Otherwise the check of the next launch would report it again.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) {
    refuse("--device cuda: too little memory is left for {}; give a lower --memory, or free the GPU of other programs",
           what);
  }
  fail("CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

}  // namespace weft::cuda
