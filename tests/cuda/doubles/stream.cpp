// Work is put off for as long as the host lets it be, and then the streams take turns by a seeded ranking.
#include "cuda/doubles/stream.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string>
#include <utility>

#include "cuda/doubles/fake_gpu.h"

namespace weft::cuda::doubles {
namespace {

struct Scheduler {
  std::recursive_mutex mutex;
  /// The first that has work that can go on runs.
  std::vector<std::unique_ptr<CUstream_st>> streams;
  int64_t seed = setting("SEED", 2);
  std::mt19937_64 random{static_cast<uint64_t>(seed)};
  uint64_t bursts = 0;
  bool in_background = false;

  bool is_random() const { return seed > 1; }
  bool one_in(int chances) { return is_random() && random() % chances == 0; }

  bool run_one() {
    if (one_in(16)) std::shuffle(streams.begin(), streams.end(), random);
    for (const auto& stream : streams) {
      if (stream->work.empty() || !stream->work.front()()) continue;
      stream->work.pop_front();
      return true;
    }
    return false;
  }

  bool idle() const {
    return std::ranges::all_of(streams, [](const auto& stream) { return stream->work.empty(); });
  }
};

/// Never destroyed, since the background thread outlives `main`.
Scheduler& scheduler() {
  static auto* const instance = new Scheduler;
  return *instance;
}

}  // namespace

int64_t setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv((std::string("WEFT_EMULATED_") + name).c_str());
  return text == nullptr ? otherwise : std::strtoll(text, nullptr, 10);
}

void log_call(std::string_view name) {
  if (const char* path = std::getenv("WEFT_EMULATED_LOG")) std::ofstream(path, std::ios::app) << name << '\n';
}

void violation(std::string_view rule) {
  std::fprintf(stderr, "CUDA double: %.*s\n", static_cast<int>(rule.size()), rule.data());
  std::abort();
}

std::unique_lock<std::recursive_mutex> lock_gpu() { return std::unique_lock(scheduler().mutex); }

cudaStream_t add_stream() {
  auto& streams = scheduler().streams;
  return streams.insert(scheduler().seed == 1 ? streams.begin() : streams.end(), std::make_unique<CUstream_st>())
      ->get();
}

void remove_stream(cudaStream_t stream) {
  std::erase_if(scheduler().streams, [&](const auto& known) { return known.get() == stream; });
}

CUstream_st& known_stream(cudaStream_t stream) {
  require(std::ranges::any_of(scheduler().streams, [&](const auto& known) { return known.get() == stream; }),
          "work must go to a stream that was created, and never to the default one");
  require_chosen_gpu();
  return *stream;
}

void require_no_capture(std::string_view call) {
  const auto lock = lock_gpu();
  for (const auto& stream : scheduler().streams) {
    if (!stream->capture || stream->capture_mode == cudaStreamCaptureModeRelaxed) continue;
    if (stream->capture_mode == cudaStreamCaptureModeGlobal || stream->capturer == std::this_thread::get_id()) {
      violation(std::string(call) + " is not allowed during a capture");
    }
  }
}

bool is_capturing(cudaStream_t stream) {
  const auto lock = lock_gpu();
  return known_stream(stream).capture != nullptr;
}

void enqueue_polled(cudaStream_t stream, std::function<bool()> work) {
  const auto lock = lock_gpu();
  if (known_stream(stream).capture) return stream->capture->work.push_back(std::move(work));
  stream->work.push_back(std::move(work));
  // Sometimes the GPU is quick.
  if (scheduler().one_in(32)) run_until([] { return scheduler().one_in(8); });
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  enqueue_polled(stream, [work = std::move(work)] {
    work();
    return true;
  });
}

bool run_until(const std::function<bool()>& done) {
  const auto lock = lock_gpu();
  ++scheduler().bursts;
  bool reached = done();
  if (reached || scheduler().idle()) return reached;
  open_device_memory();
  while (!reached && scheduler().run_one()) reached = done();
  close_device_memory();
  return reached;
}

void wait_until(const std::function<bool()>& done) {
  while (!run_until(done)) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void wait_for_all_streams() {
  wait_until([] { return scheduler().idle(); });
}

void keep_running_in_background() {
  const auto lock = lock_gpu();
  if (std::exchange(scheduler().in_background, true)) return;
  std::thread([] {
    for (uint64_t seen = 0;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      const auto held = lock_gpu();
      if (scheduler().bursts == seen) run_until([] { return false; });
      seen = scheduler().bursts;
    }
  }).detach();
}

}  // namespace weft::cuda::doubles
