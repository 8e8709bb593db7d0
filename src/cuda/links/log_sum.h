#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/floats.h"

namespace weft::cuda {

/// The log-sum-exp of `count` arrays that lie one after another, taken in their order. It replaces the first.
struct LogSum {
  Floats terms;
  int count;
  int64_t size;
};
void run(const LogSum& sum, cudaStream_t stream);

}  // namespace weft::cuda
