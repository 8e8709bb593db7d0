// The double of the runtime must notice what would go wrong on a GPU.
#include <gmock/gmock.h>

#include <unistd.h>

#include <thread>
#include <vector>

#include "cuda/doubles/stream.h"

namespace weft::cuda {
namespace {

/// Only for the children of death tests, which free nothing.
struct BareGpu {
  BareGpu() {
    cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
    cudaMalloc(&memory, 64);
    cudaHostAlloc(&pinned, 128, cudaHostAllocDefault);
  }

  cudaStream_t stream = nullptr;
  void* memory = nullptr;
  void* pinned = nullptr;
};

void wait_in_another_thread_during_capture(cudaStreamCaptureMode mode) {
  const BareGpu capturing;
  const BareGpu other;
  cudaStreamBeginCapture(capturing.stream, mode);
  std::thread([&] { cudaStreamSynchronize(other.stream); }).join();
  _exit(0);
}

TEST(RuntimeDoubleDeathTest, TheHostCannotReadDeviceMemory) {
  EXPECT_DEATH(_exit(*static_cast<volatile char*>(BareGpu().memory) * 0), "");
}

TEST(RuntimeDoubleDeathTest, CopiesNeedPinnedMemoryAStreamAndRoom) {
  const auto upload = [](bool pinned, size_t bytes, bool on_stream) {
    const BareGpu gpu;
    const std::vector<char> pageable(bytes);
    cudaMemcpyAsync(gpu.memory, pinned ? gpu.pinned : pageable.data(), bytes, cudaMemcpyHostToDevice,
                    on_stream ? gpu.stream : nullptr);
  };
  EXPECT_DEATH(upload(false, 64, true), "must be pinned");
  EXPECT_DEATH(upload(true, 65, true), "within an allocation");
  EXPECT_DEATH(upload(true, 64, false), "never to the default one");
}

TEST(RuntimeDoubleDeathTest, OnlyAThreadsOwnCaptureLetsAnotherWait) {
  EXPECT_EXIT(wait_in_another_thread_during_capture(cudaStreamCaptureModeThreadLocal), testing::ExitedWithCode(0), "");
  EXPECT_DEATH(wait_in_another_thread_during_capture(cudaStreamCaptureModeGlobal), "not allowed during a capture");
}

}  // namespace
}  // namespace weft::cuda
