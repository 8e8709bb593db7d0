// The runtime's memory and copies. Device memory is mapped without access, except while the streams' work runs.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>

#include "cuda/doubles/fake_gpu.h"
#include "cuda/doubles/stream.h"

namespace weft::cuda::doubles {
namespace {

/// From the start to the size.
using Allocations = std::map<const std::byte*, size_t>;

struct FakeMemory {
  Allocations device;
  Allocations pinned;
  size_t total = setting("MEMORY", int64_t{80} << 30);
  /// Other programs may hold some.
  size_t used = setting("TAKEN", 0);
};

FakeMemory& fake_memory() {
  static auto* const instance = new FakeMemory;
  return *instance;
}

size_t whole_pages(size_t bytes) {
  const size_t page = getpagesize();
  return (bytes + page - 1) / page * page;
}

/// A page without access follows it.
std::byte* map_guarded(size_t bytes) {
  void* pages = mmap(nullptr, whole_pages(bytes) + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "the host has no room for this memory");
  mprotect(pages, whole_pages(bytes), PROT_READ | PROT_WRITE);
  auto* start = static_cast<std::byte*>(pages);
  ASAN_POISON_MEMORY_REGION(start + bytes, whole_pages(bytes) - bytes);
  return start;
}

/// The runtime waits for all work before it frees anything. Returns the size.
size_t release(Allocations& allocations, void* memory, std::string_view call) {
  require_no_capture(call);
  wait_for_all_streams();
  const auto lock = lock_gpu();
  const auto entry = allocations.extract(static_cast<std::byte*>(memory));
  require(!entry.empty(), std::string(call) + " needs the start of an allocation of its kind");
  ASAN_UNPOISON_MEMORY_REGION(memory, whole_pages(entry.mapped()));
  munmap(memory, whole_pages(entry.mapped()) + getpagesize());
  return entry.mapped();
}

bool lies_in(const Allocations& allocations, const void* data, size_t bytes) {
  const auto lock = lock_gpu();
  const auto* start = static_cast<const std::byte*>(data);
  auto holder = allocations.upper_bound(start);
  if (holder == allocations.begin()) return false;
  --holder;
  return bytes <= holder->second && static_cast<size_t>(start - holder->first) <= holder->second - bytes;
}

void protect_device_memory(int access) {
  for (const auto& [start, bytes] : fake_memory().device) {
    mprotect(const_cast<std::byte*>(start), whole_pages(bytes), access);
  }
}

void require_copy_end(const void* data, size_t bytes, bool on_device) {
  if (on_device) return require_device_memory(data, bytes, "an end of a copy");
  require(is_pinned(data, bytes), "the host's end of a copy must be pinned, or the host waits");
}

}  // namespace

void open_device_memory() { protect_device_memory(PROT_READ | PROT_WRITE); }
void close_device_memory() { protect_device_memory(PROT_NONE); }

bool is_pinned(const void* data, size_t bytes) { return lies_in(fake_memory().pinned, data, bytes); }

void require_device_memory(const void* data, size_t bytes, std::string_view what) {
  if (bytes == 0 || lies_in(fake_memory().device, data, bytes)) return;
  violation(std::string(what) + " must lie within an allocation of device memory");
}

}  // namespace weft::cuda::doubles

namespace doubles = weft::cuda::doubles;

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  doubles::require_no_capture("cudaMalloc");
  doubles::require_chosen_gpu();
  doubles::require(bytes > 0, "cudaMalloc gives no address for no bytes");
  const auto lock = doubles::lock_gpu();
  auto& state = doubles::fake_memory();
  if (bytes > state.total - state.used) return cudaErrorMemoryAllocation;
  state.used += bytes;
  std::byte* start = doubles::map_guarded(bytes);
  // All bits set is a NaN in every floating-point type.
  std::memset(start, 0xff, bytes);
  mprotect(start, doubles::whole_pages(bytes), PROT_NONE);
  state.device[start] = bytes;
  *memory = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (memory == nullptr) return cudaSuccess;
  const size_t bytes = doubles::release(doubles::fake_memory().device, memory, "cudaFree");
  const auto lock = doubles::lock_gpu();
  doubles::fake_memory().used -= bytes;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  doubles::require_no_capture("cudaHostAlloc");
  const auto lock = doubles::lock_gpu();
  std::byte* start = doubles::map_guarded(bytes);
  doubles::fake_memory().pinned[start] = bytes;
  *memory = start;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  if (memory != nullptr) doubles::release(doubles::fake_memory().pinned, memory, "cudaFreeHost");
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = doubles::lock_gpu();
  *total = doubles::fake_memory().total;
  *free = *total - doubles::fake_memory().used;
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width == 0 || height == 0) return cudaSuccess;
  doubles::require(kind != cudaMemcpyDefault && kind != cudaMemcpyHostToHost, "a copy must name its direction");
  doubles::require(width <= to_pitch && width <= from_pitch, "a copy's rows must not exceed its pitches");
  doubles::require(height == 1 || std::max(to_pitch, from_pitch) <= INT32_MAX, "a pitch must be below 2 GiB");
  auto* target = static_cast<std::byte*>(to);
  const auto* source = static_cast<const std::byte*>(from);
  const size_t to_bytes = (height - 1) * to_pitch + width;
  const size_t from_bytes = (height - 1) * from_pitch + width;
  doubles::require_copy_end(to, to_bytes, kind != cudaMemcpyDeviceToHost);
  doubles::require_copy_end(from, from_bytes, kind != cudaMemcpyHostToDevice);
  doubles::require(target + to_bytes <= source || source + from_bytes <= target, "a copy's ends must not overlap");
  if (kind == cudaMemcpyDeviceToHost) doubles::log_call("download");
  if (kind == cudaMemcpyHostToDevice) doubles::log_call("upload");
  doubles::enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row) std::memcpy(target + row * to_pitch, source + row * from_pitch, width);
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  doubles::require_device_memory(to, bytes, "what cudaMemsetAsync sets");
  if (bytes > 0) doubles::enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}
