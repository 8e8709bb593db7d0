// The real `launch`, against a runtime that knows one kernel.
#include "cuda/kernels/launch.cuh"

#include <gtest/gtest.h>

namespace {

int shared_limit = 48 << 10;
int64_t launched_with = 0;

void some_kernel(int64_t /*argument*/) {}

}  // namespace

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  attr->maxDynamicSharedSizeBytes = shared_limit;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* /*func*/, cudaFuncAttribute attr, int value) {
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorInvalidValue;
  shared_limit = value;
  return cudaSuccess;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaLaunchKernel(const void* /*func*/, dim3 /*blocks*/, dim3 /*threads*/, void** args, size_t shared_bytes,
                             cudaStream_t /*stream*/) {
  launched_with = *static_cast<int64_t*>(args[0]);
  return shared_bytes <= static_cast<size_t>(shared_limit) ? cudaSuccess : cudaErrorInvalidValue;
}

namespace weft::cuda {

void check(cudaError_t status, const char* what) { EXPECT_EQ(status, cudaSuccess) << what; }

TEST(CudaLaunch, GivesArgumentsTheKernelsTypes) {
  launch(some_kernel, {1, 32}, nullptr, int16_t{-7});
  EXPECT_EQ(launched_with, -7);
}

TEST(CudaLaunch, RaisesAKernelsSharedMemoryAndNeverLowersIt) {
  for (const size_t kibibytes : {80, 8, 64}) launch(some_kernel, {1, 32, kibibytes << 10}, nullptr, 0);
  EXPECT_EQ(shared_limit, 80 << 10);
}

}  // namespace weft::cuda
