#include "cuda/gpu_device.h"

#include <exception>
#include <mutex>
#include <thread>

#include "cuda/binders.h"
#include "cuda/gpus.h"
#include "cuda/launch_queue.h"
#include "cuda/links/nccl_links.h"
#include "cuda/staging.h"

namespace weft::cuda {
namespace {

class KernelContext final : public Context {
 public:
  KernelContext(LaunchQueue& queue, Downloads& downloads, Gpu gpu)
      : Context(queue.stream(), gpu), queue_(queue), downloads_(downloads) {}

  void mark_dynamic() override { queue_.mark_dynamic(); }

  void read_counts(std::span<std::byte> to, const std::byte* from) override {
    mark_dynamic();
    downloads_.copy(to, from, stream);
  }

 private:
  LaunchQueue& queue_;
  Downloads& downloads_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int index) : index_(index), context_(queue_, downloads_, gpu_limits(index)) {}
  ~GpuDevice() override { settle(); }

  DeviceMemory allocate(size_t bytes) override {
    return {allocate_on_gpu(bytes).release(), [this](std::byte* memory) {
              settle();
              cudaFree(memory);
            }};
  }

  Kernel prepare(const KernelCall& call) override { return queue_.adopt(cuda::bind(context_, call)); }

  void upload(std::byte* to, std::span<const std::byte> from) override { uploads_.copy(to, from, queue_.flush()); }

  void download(std::span<std::byte> to, const std::byte* from) override {
    if (std::this_thread::get_id() == owner_) return downloads_.copy(to, from, queue_.flush());
    const std::scoped_lock lock(side_mutex_);
    check(cudaSetDevice(index_), "cudaSetDevice");
    side_downloads_.copy(to, from, side_stream_.get());
  }

  void synchronize() override { await_stream(queue_.flush()); }

  DeviceLinks* links() override { return &links_; }

  double peak_flops(DType factors) override {
    const GpuInfo gpu = gpu_info(index_);
    return factors == DType::i8 ? 2 * gpu.bf16_flops : factors == DType::bf16 ? gpu.bf16_flops : gpu.f32_flops;
  }

  std::set<std::string> slow_paths() const override { return context_.slow_paths; }

 private:
  void await_stream(cudaStream_t stream) {
    check(cudaEventRecord(finished_.get(), stream), "cudaEventRecord");
    links_.await(finished_.get());
  }

  /// Afterwards nothing on the GPU uses any memory.
  void settle() noexcept {
    try {
      if (std::uncaught_exceptions() == 0) {
        synchronize();
        for (cudaStream_t stream : links_.streams()) await_stream(stream);
        return;
      }
    } catch (const std::exception&) {
      // Nobody waits for this work's results any more.
    }
    queue_.discard();
    links_.abort();
    for (cudaStream_t stream : links_.streams()) cudaStreamSynchronize(stream);
    cudaStreamSynchronize(queue_.stream());
  }

  int index_;
  std::thread::id owner_ = std::this_thread::get_id();
  LaunchQueue queue_;
  NcclLinks links_{queue_};
  Event finished_ = make_event();
  Uploads uploads_{[this](cudaEvent_t event) { links_.await(event); }};
  Downloads downloads_{[this](cudaEvent_t event) { links_.await(event); }};
  KernelContext context_;

  // For other threads.
  std::mutex side_mutex_;
  Stream side_stream_ = make_stream();
  Downloads side_downloads_{[](cudaEvent_t event) { check(cudaEventSynchronize(event), "a copy from the GPU"); }};
};

}  // namespace

std::unique_ptr<Device> open_gpu(int place) {
  const int index = claim_gpu(place);
  check(cudaSetDevice(index), "cudaSetDevice");
  return std::make_unique<GpuDevice>(index);
}

}  // namespace weft::cuda
