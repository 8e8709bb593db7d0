// The runtime's streams, events and graphs.
#include <atomic>

#include "cuda/doubles/fake_gpu.h"
#include "cuda/doubles/stream.h"

struct CUevent_st {
  /// Of its latest recording. Before the first, it counts as having happened.
  std::shared_ptr<bool> happened = std::make_shared<bool>(true);
  uint64_t launches_before = 0;
};

struct CUgraphExec_st : CUgraph_st {};

namespace doubles = weft::cuda::doubles;

static void log_wait(cudaEvent_t event) {
  doubles::log_call("wait");
  if (event->launches_before == doubles::launches) doubles::log_call("drain");
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  doubles::require(flags == cudaStreamNonBlocking, "a blocking stream would wait for the default one");
  doubles::require_chosen_gpu();
  const auto lock = doubles::lock_gpu();
  *stream = doubles::add_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  doubles::require(!doubles::is_capturing(stream), "a stream cannot be waited for while it is captured");
  doubles::require_no_capture("cudaStreamSynchronize");
  doubles::log_call("wait");
  doubles::log_call("drain");
  doubles::wait_until([&] { return stream->work.empty(); });
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  doubles::require(!doubles::is_capturing(stream), "a capture must end before its stream does");
  doubles::wait_until([&] { return stream->work.empty(); });
  const auto lock = doubles::lock_gpu();
  doubles::remove_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  doubles::require_chosen_gpu();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  doubles::require(!doubles::is_capturing(stream), "an event that is recorded in a capture is of no use outside it");
  event->happened = std::make_shared<bool>(false);
  event->launches_before = doubles::launches;
  doubles::enqueue(stream, [happened = event->happened] { *happened = true; });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  static std::atomic<int64_t> calls = 0;
  doubles::require(flags == cudaEventWaitDefault && !doubles::is_capturing(stream),
                   "a capture cannot wait for work outside it");
  if (++calls == doubles::setting("DROP_WAIT", 0)) return cudaSuccess;
  doubles::enqueue_polled(stream, [happened = event->happened] { return *happened; });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  doubles::require_no_capture("cudaEventQuery");
  if (doubles::run_until([&] { return *event->happened; })) {
    log_wait(event);
    return cudaSuccess;
  }
  // The caller spins, and other processes need the core.
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  return cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  doubles::require_no_capture("cudaEventSynchronize");
  log_wait(event);
  doubles::wait_until([&] { return *event->happened; });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto lock = doubles::lock_gpu();
  doubles::require(!doubles::is_capturing(stream), "a stream has one capture at a time");
  stream->capture = std::make_unique<CUgraph_st>();
  stream->capture_mode = mode;
  stream->capturer = std::this_thread::get_id();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = doubles::lock_gpu();
  doubles::require(doubles::is_capturing(stream) && stream->capturer == std::this_thread::get_id(),
                   "a capture is ended by the thread that began it");
  *graph = stream->capture.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  doubles::require(!doubles::is_capturing(stream), "a graph cannot be launched into a capture");
  doubles::log_call("graph");
  ++doubles::launches;
  for (const auto& work : executable->work) doubles::enqueue_polled(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
