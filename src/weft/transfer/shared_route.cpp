#include "weft/transfer/shared_route.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "weft/base/error.h"
#include "weft/base/shape.h"
#include "weft/transfer/futex.h"

namespace weft {
namespace {

constexpr size_t cache_line_bytes = 64;
constexpr int most_slots = 8;

/// Linux maps the pages around a fault in aligned windows of this size. Rings fill whole windows, or a rank would be
/// charged for the edges of its neighbours' rings.
constexpr size_t fault_window_bytes = 64 << 10;
static_assert(2 * Route::packet_bytes % fault_window_bytes == 0);

static_assert(std::atomic<uint64_t>::is_always_lock_free, "atomics with locks do not work between processes");

/// Rings shrink as peers multiply, so that a rank's rings stay about the size of a second-level cache.
uint64_t slots_per_ring(int ranks) { return std::clamp(16 / std::max(1, ranks - 1) / 2 * 2, 2, most_slots); }

void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

// The mapping holds all doorbells, all rings' counters, and then all slots. Its zero pages are their initial state.

struct alignas(cache_line_bytes) SharedRings::Doorbell {
  std::atomic<uint32_t> activity;
  std::atomic<bool> asleep;
  alignas(cache_line_bytes) std::atomic<bool> left;
  std::atomic<int> core;  ///< Where the rank last waited, counting from 1.
};

struct SharedRings::Ring {
  alignas(cache_line_bytes) std::atomic<uint64_t> sent;
  std::array<uint32_t, most_slots> sizes;
  alignas(cache_line_bytes) std::atomic<uint64_t> released;
};

size_t SharedRings::control_bytes(int ranks) {
  return round_up(static_cast<int64_t>(ranks * (sizeof(Doorbell) + ranks * sizeof(Ring))), fault_window_bytes);
}

SharedRings::SharedRings(int ranks)
    : ranks_(ranks),
      slots_(slots_per_ring(ranks)),
      mapped_bytes_(fault_window_bytes + control_bytes(ranks) + slots_ * Route::packet_bytes * ranks * ranks) {
  mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping_ == MAP_FAILED)
    fail("cannot map shared memory for {} ranks: {}; use fewer ranks", ranks, system_reason());
  memory_ = static_cast<std::byte*>(mapping_) + (-reinterpret_cast<uintptr_t>(mapping_) % fault_window_bytes);
}

SharedRings::~SharedRings() { munmap(mapping_, mapped_bytes_); }

uint64_t SharedRings::bytes_per_rank(int ranks) {
  return ranks == 1 ? 0 : control_bytes(ranks) + 2 * slots_per_ring(ranks) * Route::packet_bytes * (ranks - 1);
}

SharedRings::Doorbell& SharedRings::doorbell(int rank) const { return reinterpret_cast<Doorbell*>(memory_)[rank]; }

SharedRings::Ring& SharedRings::ring(int from, int to) const {
  return reinterpret_cast<Ring*>(memory_ + ranks_ * sizeof(Doorbell))[from * ranks_ + to];
}

std::byte* SharedRings::slot(int from, int to, uint64_t packet) const {
  return memory_ + control_bytes(ranks_) + ((from * ranks_ + to) * slots_ + packet % slots_) * Route::packet_bytes;
}

// Whether the peer has left is read before the ring: what it did before leaving then counts.

std::byte* SharedRoute::try_reserve(int peer) {
  const bool left = rings_.doorbell(peer).left.load();
  const SharedRings::Ring& ring = rings_.ring(rank_, peer);
  const uint64_t packet = ring.sent.load(std::memory_order_relaxed);
  if (packet - ring.released.load(std::memory_order_acquire) < rings_.slots_) return rings_.slot(rank_, peer, packet);
  if (left) fail_deserted(peer);
  return nullptr;
}

void SharedRoute::send(int peer, size_t bytes) {
  SharedRings::Ring& ring = rings_.ring(rank_, peer);
  const uint64_t packet = ring.sent.load(std::memory_order_relaxed);
  ring.sizes[packet % rings_.slots_] = bytes;
  ring.sent.store(packet + 1, std::memory_order_release);
  notify(peer);
}

std::span<const std::byte> SharedRoute::try_peek(int peer) {
  const bool left = rings_.doorbell(peer).left.load();
  const SharedRings::Ring& ring = rings_.ring(peer, rank_);
  const uint64_t packet = ring.released.load(std::memory_order_relaxed);
  if (packet < ring.sent.load(std::memory_order_acquire)) {
    return {rings_.slot(peer, rank_, packet), ring.sizes[packet % rings_.slots_]};
  }
  if (left) fail_deserted(peer);
  return {};
}

void SharedRoute::release(int peer) {
  std::atomic<uint64_t>& released = rings_.ring(peer, rank_).released;
  released.store(released.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  notify(peer);
}

uint32_t SharedRoute::activity() const { return rings_.doorbell(rank_).activity.load(); }

bool SharedRoute::has_own_core() {
  const int core = sched_getcpu() + 1;
  if (rings_.doorbell(rank_).core.load() != core) rings_.doorbell(rank_).core.store(core);
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank_ && rings_.doorbell(peer).core.load() == core) return false;
  }
  return true;
}

void SharedRoute::await_activity(uint32_t seen) {
  // Spinning pays for about as long as a sleep and a wake-up take, unless it keeps a peer from running.
  using Clock = std::chrono::steady_clock;
  const auto give_up = Clock::now() + std::chrono::microseconds(has_own_core() ? 100 : 0);
  while (Clock::now() < give_up) {
    if (activity() != seen) return;
    spin_pause();
  }
  SharedRings::Doorbell& bell = rings_.doorbell(rank_);
  bell.asleep.store(true);
  sleep_while(bell.activity, seen);
  bell.asleep.store(false);
}

void SharedRoute::leave() {
  rings_.doorbell(rank_).left.store(true);
  for (int peer = 0; peer < size(); ++peer) notify(peer);
}

void SharedRoute::notify(int peer) {
  SharedRings::Doorbell& bell = rings_.doorbell(peer);
  bell.activity.fetch_add(1);
  if (bell.asleep.load()) wake_sleepers(bell.activity);
}

void SharedRoute::fail_deserted(int peer) { fail("still waits for rank {}, which has finished early", peer); }

}  // namespace weft
