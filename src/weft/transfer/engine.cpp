#include "weft/transfer/engine.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "weft/base/shape.h"
#include "weft/base/text.h"

namespace weft {
namespace {

using EngineClock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Spinning pays for about as long as a sleep and a wake-up take.
constexpr auto spin_time = 100us;
/// `while_waiting` may take milliseconds, so shorter waits do without it.
constexpr auto prompt_wait = 20ms;

void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

int staging_class(size_t bytes) { return static_cast<int>(std::bit_width(std::max<size_t>(bytes, 4096) - 1)); }

Memory allocate_private(size_t bytes, bool huge) {
  const size_t mapped = bytes + Segment::huge_page_bytes;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail("cannot allocate {}: {}", format_bytes(bytes), system_reason());
  std::byte* start =
      static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % Segment::huge_page_bytes;
  if (huge) madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [mapping, mapped](std::byte*) { munmap(mapping, mapped); }};
}

}  // namespace

/// The caller's stay in the engine. What it leaves unfinished falls to the engine's thread.
class Engine::Call {
 public:
  explicit Call(Engine& engine) : engine_(engine) {
    engine_.caller_inside_.store(true, std::memory_order_relaxed);
    engine_.mutex_.lock();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    const bool unfinished = engine_.first_ != nullptr;
    // Within a host there is no idle time to use, so the thread comes only when a peer waits and calls it.
    const bool summon = unfinished && engine_.far_;
    if (engine_.near_) engine_.near_->set_unattended(unfinished);
    engine_.caller_inside_.store(false, std::memory_order_relaxed);
    engine_.mutex_.unlock();
    if (summon) engine_.summons_->ring();
  }

  /// Any error within the engine is the end of the job.
  template <typename Work>
  void perform(Work&& work) {
    if (!engine_.failure_.empty()) throw PeerError(engine_.failure_);
    if (engine_.closed_) fail("rank {} has closed its communicator", engine_.rank_);
    try {
      work();
    } catch (const std::exception& error) {
      engine_.give_up(error.what());
      throw PeerError(engine_.failure_);
    }
  }

 private:
  Engine& engine_;
};

Engine::Engine(Wiring wiring)
    : rank_(wiring.rank),
      topology_(std::move(wiring.topology)),
      options_(wiring.options),
      far_route_(wiring.far_route),
      while_waiting_(std::move(wiring.while_waiting)),
      monitor_(size()),
      serials_(size()) {
  std::vector<int> near;
  std::vector<int> far;
  for (int rank = 0; rank < size(); ++rank) (is_near(rank) ? near : far).push_back(rank);
  if (near.size() > 1) {
    near_ = std::make_unique<ShmRoute>(std::move(wiring.shared_file), near, rank_, size(), options_);
    news_ = &near_->segment().own().news;
    summons_ = &near_->segment().own().summons;
  }
  if (!far.empty()) far_ = wiring.open_far_route(far, *news_);
  staging_.reserve(1024);
  if (size() > 1) thread_ = std::thread([this] { serve(); });
}

Engine::~Engine() {
  stop_thread();
  abandon();
}

void Engine::stop_thread() {
  stopping_ = true;
  summons_->ring();
  news_->ring();
  if (thread_.joinable()) thread_.join();
}

void Engine::check_peer(int peer) const {
  if (peer == rank_ || peer < 0 || peer >= size()) fail("rank {} of {} has no peer {}", rank_, size(), peer);
}

// Making huge pages can take longer than the peers wait for a heartbeat, so this must not hold the lock.
Memory Engine::allocate(size_t bytes) { return allocate_pages(bytes, true); }

Memory Engine::allocate_pages(size_t bytes, bool huge) {
  // Private memory is only slower, so it stands in when a limit on file sizes keeps the heap small.
  std::byte* shared = near_ ? near_->segment().take(bytes, huge) : nullptr;
  if (shared == nullptr) return allocate_private(bytes, huge);
  return {shared, [segment = &near_->segment(), bytes](std::byte* start) { segment->give_back(start, bytes); }};
}

StagingQueue* Engine::staging_queue(const std::vector<int>& group) {
  return std::ranges::all_of(group, [&](int member) { return is_near(member); }) ? nullptr : &staging_queues_[group];
}

std::byte* Engine::take_staging(size_t bytes) {
  const int size_class = staging_class(bytes);
  std::byte* block = free_staging_[size_class];
  if (block == nullptr) return staging_.emplace_back(allocate_pages(size_t{1} << size_class, false)).get();
  std::memcpy(&free_staging_[size_class], block, sizeof(std::byte*));
  return block;
}

void Engine::return_staging(std::byte* staging, size_t bytes) {
  std::byte*& first = free_staging_[staging_class(bytes)];
  std::memcpy(staging, &first, sizeof first);
  first = staging;
}

Policy Engine::policy_for(const Post& post) const {
  if (options_.policy) return *options_.policy;
  const TransferPhase phase = phase_.load(std::memory_order_relaxed);
  if (phase == TransferPhase::weights) return Policy::bandwidth;
  // A pipeline's sender goes on, but its receiver waits.
  const bool holds_up =
      advancing_ == awaited_ || advancing_->is_needed_at_once_ || space_of(post.tag) != TagSpace::collective;
  return phase == TransferPhase::step && holds_up ? Policy::latency : Policy::balanced;
}

void Engine::send(Post& post) {
  post.policy = policy_for(post);
  post.done.store(false, std::memory_order_relaxed);
  post.is_send = true;
  post.bundled = false;
  monitor_.sending(post);
  is_near(post.peer) ? near_->send(post) : far_->send(post);
}

void Engine::receive(Post& post) {
  post.policy = policy_for(post);
  post.done.store(false, std::memory_order_relaxed);
  post.is_send = post.bundled = false;
  post.view = post.data;
  post.loan = 0;
  is_near(post.peer) ? near_->receive(post) : far_->receive(post);
}

void Engine::give_back(Post& post) {
  if (post.loan != 0) near_->give_back(post);
}

void Engine::enlist(Operation& operation) {
  operation.finished_ = false;
  advancing_ = &operation;
  operation.begin();
  operation.advance();
  if (operation.finished_) return;
  operation.running_.store(true, std::memory_order_relaxed);
  operation.next_ = nullptr;
  Operation** end = &first_;
  while (*end != nullptr) end = &(*end)->next_;
  *end = &operation;
}

void Engine::start(Operation& operation) {
  Call(*this).perform([&] { enlist(operation); });
}

void Engine::run(Operation& operation) {
  Call(*this).perform([&] {
    awaited_ = &operation;
    enlist(operation);
    await(operation);
  });
}

void Engine::wait(Operation& operation) {
  Call(*this).perform([&] { await(operation); });
}

void Engine::poll() {
  Call(*this).perform([&] { progress(); });
}

bool Engine::progress() {
  bool moved = near_ && near_->progress();
  if (far_) moved |= far_->progress();
  for (Operation** link = &first_; *link != nullptr;) {
    Operation& operation = **link;
    advancing_ = &operation;
    moved |= operation.advance();
    if (operation.finished_) {
      *link = operation.next_;
      operation.running_.store(false, std::memory_order_release);
      moved = true;
    } else {
      link = &operation.next_;
    }
  }
  return moved;
}

/// A route that must be polled is looked at less often the longer nothing happens.
std::chrono::nanoseconds Engine::nap_after(std::chrono::nanoseconds idle) const {
  if (far_ && far_->needs_polling()) return std::clamp<std::chrono::nanoseconds>(idle / 8, 20us, 1ms);
  return std::clamp<std::chrono::nanoseconds>(idle, 2ms, 100ms);
}

void Engine::await(const Operation& operation) {
  // The clock is read only after this many looks, which a prompt peer does not outlast.
  constexpr int looks_per_reading = 32;
  if (near_) near_->set_unattended(false);
  awaited_ = &operation;
  int looks = 0;
  EngineClock::time_point idle_since;
  while (operation.running_.load(std::memory_order_relaxed)) {
    if (progress()) {
      looks = 0;
      continue;
    }
    if (++looks % looks_per_reading != 0) {
      spin_pause();
      continue;
    }
    const EngineClock::time_point now = EngineClock::now();
    if (looks == looks_per_reading) idle_since = now;
    if (now - idle_since < spin_time) {
      if (far_ && far_->needs_polling()) {
        sched_yield();
        continue;
      }
      if (!far_ && near_ && near_->segment().has_own_core()) continue;
    }
    // Looking again after reading the bell leaves no moment at which news could be slept through.
    const uint32_t seen = news_->rings();
    if (progress()) {
      looks = 0;
      continue;
    }
    if (near_) near_->summon_absent_peers();
    if (while_waiting_ && now - idle_since > prompt_wait) while_waiting_();
    news_->sleep(seen, nap_after(now - idle_since));
    looks += looks_per_reading - 1;
  }
  awaited_ = nullptr;
}

void Engine::serve() {
  const auto tick = std::clamp<std::chrono::nanoseconds>(options_.timeout / 8, 1ms, 100ms);
  EngineClock::time_point next_tick = EngineClock::now();
  EngineClock::time_point busy_at = next_tick;
  while (true) {
    const uint32_t summoned = summons_->rings();
    if (stopping_) return;
    const EngineClock::time_point now = EngineClock::now();
    if (now >= next_tick) {
      next_tick = now + tick;
      if (near_) near_->beat(tick);
    }
    if (attend(busy_at, next_tick - now)) continue;
    summons_->sleep(summoned, next_tick - now);
    busy_at = EngineClock::now();
  }
}

/// Advances the operations once, if the caller is away, and says whether to come again.
bool Engine::attend(EngineClock::time_point& busy_at, std::chrono::nanoseconds longest_nap) {
  if (caller_inside_.load(std::memory_order_relaxed)) return false;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !failure_.empty() || closed_) return false;
  const uint32_t seen = news_->rings();
  try {
    if (progress()) {
      busy_at = EngineClock::now();
      return true;
    }
  } catch (const std::exception& error) {
    give_up(error.what());
    return false;
  }
  if (near_) near_->set_unattended(first_ != nullptr);
  if (first_ == nullptr || !far_) return false;
  const std::chrono::nanoseconds nap = std::min(longest_nap, nap_after(EngineClock::now() - busy_at));
  lock.unlock();
  news_->sleep(seen, nap);
  return true;
}

std::string Engine::failure() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock ? failure_ : "";
}

void Engine::give_up(const std::string& reason) {
  failure_ = reason;
  first_ = nullptr;
  far_.reset();
  if (near_) near_->segment().announce_failure(reason);
}

void Engine::abandon() noexcept {
  const Call call(*this);
  if (failure_.empty() && !closed_) give_up(fmt::format("rank {} has failed", rank_));
}

void Engine::close() {
  Call call(*this);
  if (closed_) return;
  call.perform([&] {
    while (first_ != nullptr) await(*first_);
    if (near_) near_->close();
    if (far_) far_->close();
    closed_ = true;
  });
}

std::vector<LinkReport> Engine::links() {
  const Call call(*this);
  std::vector<LinkReport> links;
  for (int peer = 0; peer < size(); ++peer) {
    LinkReport link = monitor_.report(peer);
    if (link.sent_bytes + link.received_bytes == 0) continue;
    link.route = route_to(peer);
    const LinkRepairs repairs = far_ && !is_near(peer) ? far_->repairs(peer) : LinkRepairs{};
    link.retransmissions = repairs.retransmissions;
    link.reconnections = repairs.reconnections;
    links.push_back(link);
  }
  return links;
}

uint64_t Engine::sent_bytes() {
  const Call call(*this);
  return monitor_.sent_bytes();
}

}  // namespace weft
