// The runtime's view of the machine.
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "cuda/doubles/fake_gpu.h"
#include "cuda/doubles/stream.h"

namespace weft::cuda::doubles {
namespace {

thread_local int threads_gpu = 0;
std::atomic<int> process_gpu = 0;

int emulated_gpus() { return static_cast<int>(setting("GPUS", 8)); }
int emulated_driver() { return static_cast<int>(setting("DRIVER", CUDART_VERSION)); }

cudaError_t status_of_gpu(int index) {
  if (!driver_starts()) return cudaErrorInitializationError;
  return index >= 0 && index < emulated_gpus() ? cudaSuccess : cudaErrorInvalidDevice;
}

}  // namespace

bool driver_starts() {
  static const pid_t first_user = getpid();
  return first_user == getpid();
}

int chosen_gpu() { return threads_gpu; }

void require_chosen_gpu() { require(threads_gpu == process_gpu, "each thread must call cudaSetDevice"); }

}  // namespace weft::cuda::doubles

namespace doubles = weft::cuda::doubles;

cudaError_t cudaDriverGetVersion(int* version) {
  *version = doubles::emulated_driver();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (doubles::emulated_driver() / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  if (!doubles::driver_starts()) return cudaErrorInitializationError;
  *count = doubles::emulated_gpus();
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (const cudaError_t status = doubles::status_of_gpu(index); status != cudaSuccess) return status;
  static thread_local const bool is_first_thread = gettid() == getpid();
  doubles::threads_gpu = index;
  if (is_first_thread) doubles::process_gpu = index;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "Emulated GPU");
  properties->uuid.bytes[0] = static_cast<char>(index);
  properties->totalGlobalMem = doubles::setting("MEMORY", int64_t{80} << 30);
  return doubles::status_of_gpu(index);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  const auto capability = static_cast<int>(doubles::setting("CAPABILITY", 90));
  const bool hopper = capability >= 90;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = capability / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = capability % 10; break;
    case cudaDevAttrMultiProcessorCount: *value = hopper ? 132 : 108; break;
    case cudaDevAttrClockRate: *value = hopper ? 1980000 : 1410000; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      *value = (capability == 90 ? 227 : capability == 80 ? 163 : 99) * 1024;
      break;
    default: doubles::violation("this attribute has no double");
  }
  return doubles::status_of_gpu(index);
}

// What would be an error of a launch is a violation here.
cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInitializationError ? "initialization error" : "an emulated error";
}
