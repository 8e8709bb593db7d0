#include "cuda/emulation/grid.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "cuda/doubles/stream.h"
#include "cuda/emulation/fiber.h"
#include "weft/base/random.h"

namespace weft::cuda {

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulation {
namespace {

constexpr size_t lanes_in_warp = 32;
constexpr size_t max_static_shared = 48 << 10;
/// That of compute capabilities 8.6, 8.9 and 12.0.
constexpr size_t max_shared = 99 << 10;

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

uint3 coordinates(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

[[noreturn]] void violation_at(Site site, const std::string& rule) {
  doubles::violation(std::string(site.file) + ":" + std::to_string(site.line) + ": " + rule);
}

enum class ThreadState : uint8_t { waits_for_warp, waits_for_block, finished };

struct GpuThread {
  Fiber* fiber;
  uint3 index;
  ThreadState state = ThreadState::finished;
  Site site{};

  bool waits_with(const GpuThread& other) const {
    return state == other.state && site.line == other.site.line &&
           (site.file == other.site.file || std::strcmp(site.file, other.site.file) == 0);
  }
};

/// A lane may hand in its next value while others still read the last ones, so two tables take turns.
struct WarpTables {
  alignas(max_exchanged_bytes) std::byte values[2][lanes_in_warp * max_exchanged_bytes];
  int turn = 0;
};

/// Of the exact size, so that AddressSanitizer sees an access past the end.
class SharedRegion {
 public:
  SharedRegion(const void* key, size_t bytes, size_t alignment)
      : key(key), bytes(bytes), memory_(::operator new (bytes, std::align_val_t{alignment}), {alignment}) {}
  void* data() const { return memory_.get(); }

  const void* key;
  size_t bytes;

 private:
  struct Release {
    void operator()(void* memory) const { ::operator delete (memory, std::align_val_t{alignment}); }
    size_t alignment;
  };
  std::unique_ptr<void, Release> memory_;
};

/// The same sequence in every run of a program.
bool toss() {
  static uint64_t tosses = 0;
  return random_bits(1, tosses++) % 2 == 0;
}

template <typename Visit>
void in_either_order(uint64_t count, const Visit& visit) {
  const bool forwards = toss();
  for (uint64_t i = 0; i < count; ++i) visit(forwards ? i : count - 1 - i);
}

/// Runs the blocks of one grid, one after another.
class BlockRunner {
 public:
  static inline BlockRunner* current = nullptr;

  BlockRunner(dim3 threads, size_t shared_bytes, const std::function<void()>& kernel)
      : kernel_(kernel), warps_((volume(threads) + lanes_in_warp - 1) / lanes_in_warp) {
    static auto& fibers = *new std::deque<Fiber>;
    while (fibers.size() < volume(threads)) fibers.emplace_back(serve, fibers.size());
    for (size_t i = 0; i < volume(threads); ++i) threads_.push_back({&fibers[i], coordinates(i, threads)});
    regions_.emplace_back(nullptr, shared_bytes, 128);
  }

  void run_block() {
    // As floats, NaN spreads through sums, and the other through a maximum too. As an index, either is out of range.
    garbage_ = toss() ? 0xff : 0x7f;
    for (const SharedRegion& region : regions_) std::memset(region.data(), garbage_, region.bytes);
    do {
      in_either_order(warps_.size(), [&](size_t warp) { run_warp(warp); });
    } while (all_wait(threads_, ThreadState::waits_for_block, "not all threads of the block reach this barrier"));
  }

  void wait(ThreadState state, Site site) {
    running_->state = state;
    running_->site = site;
    running_->fiber->leave();
  }

  size_t thread() const { return running_ - threads_.data(); }

  const void* exchange(const void* value, size_t bytes, Site site) {
    WarpTables& warp = warps_[thread() / lanes_in_warp];
    std::byte* const table = warp.values[warp.turn];
    std::memcpy(table + thread() % lanes_in_warp * bytes, value, bytes);
    wait(ThreadState::waits_for_warp, site);
    return table;
  }

  /// The null key stands for the dynamic memory.
  void* shared(const void* key, size_t bytes, size_t alignment) {
    for (const SharedRegion& region : regions_) {
      if (region.key == key) return region.data();
    }
    static_bytes_ += bytes;
    doubles::require(static_bytes_ <= max_static_shared && static_bytes_ + regions_[0].bytes <= max_shared,
                     "a block has 48 KiB of static shared memory at most, and 99 KiB in all");
    return std::memset(regions_.emplace_back(key, bytes, alignment).data(), garbage_, bytes);
  }

 private:
  /// A fiber is the same thread of every block that it meets.
  [[noreturn]] static void serve() {
    while (true) {
      current->kernel_();
      current->wait(ThreadState::finished, Site());
    }
  }

  /// Whether the threads wait in that way. If one does, all must.
  static bool all_wait(std::span<const GpuThread> threads, ThreadState state, const char* rule) {
    const auto waiting = std::ranges::find(threads, state, &GpuThread::state);
    if (waiting == threads.end()) return false;
    for (const GpuThread& thread : threads) {
      if (!thread.waits_with(*waiting)) violation_at(waiting->site, rule);
    }
    return true;
  }

  /// Until it has finished or waits for the block.
  void run_warp(size_t warp) {
    const size_t first = warp * lanes_in_warp;
    const std::span lanes = std::span(threads_).subspan(first, std::min(lanes_in_warp, threads_.size() - first));
    const char* const rule = "not all 32 lanes of the warp reach this instruction";
    while (true) {
      in_either_order(lanes.size(), [&](size_t lane) {
        running_ = &lanes[lane];
        threadIdx = running_->index;
        running_->fiber->enter();
      });
      if (!all_wait(lanes, ThreadState::waits_for_warp, rule)) return;
      if (lanes.size() < lanes_in_warp) violation_at(lanes[0].site, rule);
      warps_[warp].turn ^= 1;
    }
  }

  const std::function<void()>& kernel_;
  std::vector<GpuThread> threads_;
  std::vector<WarpTables> warps_;
  std::vector<SharedRegion> regions_;
  size_t static_bytes_ = 0;
  int garbage_ = 0;
  GpuThread* running_ = nullptr;
};

}  // namespace

void check_launch(dim3 blocks, dim3 threads, size_t shared_bytes) {
  doubles::require(volume(blocks) > 0 && volume(threads) > 0, "neither a grid nor a block may be empty");
  doubles::require(blocks.x <= INT32_MAX && blocks.y <= 65535 && blocks.z <= 65535,
                   "a grid has 2^31 - 1 blocks along x at most, and 65535 along y and z");
  doubles::require(volume(threads) <= 1024 && threads.z <= 64, "a block has 1024 threads at most, and 64 along z");
  doubles::require(shared_bytes <= max_shared, "a block has 99 KiB of shared memory at most");
}

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel) {
  BlockRunner runner(threads, shared_bytes, kernel);
  BlockRunner::current = &runner;
  gridDim = blocks;
  blockDim = threads;
  in_either_order(volume(blocks), [&](uint64_t block) {
    blockIdx = coordinates(block, blocks);
    runner.run_block();
  });
  BlockRunner::current = nullptr;
}

void wait_for_block(Site site) { BlockRunner::current->wait(ThreadState::waits_for_block, site); }

const void* exchange_bytes(unsigned mask, const void* value, size_t bytes, Site site) {
  if (mask != UINT32_MAX) violation_at(site, "only instructions of the whole warp are emulated");
  return BlockRunner::current->exchange(value, bytes, site);
}

int lane() { return static_cast<int>(BlockRunner::current->thread() % lanes_in_warp); }

void* static_shared_bytes(const void* key, size_t bytes, size_t alignment) {
  return BlockRunner::current->shared(key, bytes, alignment);
}

std::byte* dynamic_shared_bytes() { return static_cast<std::byte*>(BlockRunner::current->shared(nullptr, 0, 0)); }

void misaligned(size_t alignment, Site site) {
  violation_at(site, "the address is not a multiple of " + std::to_string(alignment));
}

}  // namespace emulation
}  // namespace weft::cuda
