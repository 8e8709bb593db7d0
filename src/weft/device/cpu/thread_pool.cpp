#include "weft/device/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>

#include "weft/base/shape.h"
#include "weft/device/cpu/task_census.h"

namespace weft {
namespace {

/// Flushes denormal inputs and results to zero on this thread while it lives.
class FlushDenormals {
 public:
  FlushDenormals() { write(saved_ | flush_bits); }
  ~FlushDenormals() { write(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t flush_bits = 0x8040;  // FTZ and DAZ in MXCSR.
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t flush_bits = 1 << 24;  // FZ in FPCR.
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr uint64_t flush_bits = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
  uint64_t saved_ = read();
};

}  // namespace

void ThreadPool::Signal::raise() {
  ++count_;
  if (sleepers_ > 0) syscall(SYS_futex, &count_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void ThreadPool::Signal::wait_past(uint32_t seen) {
  // Longer than the usual gap between two threads' ends of a kernel; waking a sleeper costs up to 50 µs under KVM.
  constexpr std::chrono::microseconds spin_time(300);
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int spin = 0; spin < 64; ++spin) {
      if (count_ != seen) return;
      hwy::Pause();
    }
  }
  ++sleepers_;
  while (count_ == seen) syscall(SYS_futex, &count_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
  --sleepers_;
}

ThreadPool::ThreadPool(const std::vector<CpuList>& seats, TaskCensus* census)
    : shares_(seats.size()),
      teams_(ceil_div(size(), Team::size)),
      census_(census),
      callers_cpus_(current_cpus()),
      callers_seat_(seats.at(0)) {
  if (census != nullptr) return;
  for (const CpuList& seat : seats) all_seats_.insert(all_seats_.end(), seat.begin(), seat.end());
  stay_on(all_seats_);
  for (int thread = 1; thread < size(); ++thread) {
    workers_.emplace_back([this, thread, seat = seats[thread]] {
      stay_on(seat);
      serve(thread);
    });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  started_.raise();
  for (std::thread& worker : workers_) worker.join();
  stay_on(callers_cpus_);
}

/// While some other program keeps the caller's seat busy, the scheduler wakes the caller on a worker's.
void ThreadPool::return_to_seat() const {
  if (callers_seat_.empty() || std::count(callers_seat_.begin(), callers_seat_.end(), sched_getcpu()) > 0) return;
  stay_on(callers_seat_);
  stay_on(all_seats_);
}

void ThreadPool::run(int64_t tasks, const void* body, Call call) {
  const FlushDenormals flush;
  if (census_ != nullptr) {
    return census_->count_job(tasks, size(), [&](int64_t task, int thread) { call(body, task, thread); });
  }
  if (tasks <= 1 || size() == 1) {
    for (int64_t task = 0; task < tasks; ++task) call(body, task, 0);
    return;
  }
  return_to_seat();
  // A thread reads the job only while it holds an unfinished task, so one that wakes late, or never, delays nobody.
  body_ = body;
  call_ = call;
  const uint32_t jobs_finished = finished_.count();
  deal(tasks);
  started_.raise();
  work(0);
  finished_.wait_past(jobs_finished);
}

/// No store waits for the one before, so their cache misses overlap.
void ThreadPool::deal(int64_t tasks) {
  const int dealt = static_cast<int>(std::min<int64_t>(tasks, size()));
  unfinished_teams_.store(ceil_div(dealt, Team::size), std::memory_order_relaxed);
  for (int first = 0; first < dealt; first += Team::size) {
    const int end = std::min(dealt, first + Team::size);
    Team& team = teams_[first / Team::size];
    team.unfinished.store(split_point(tasks, dealt, end) - split_point(tasks, dealt, first), std::memory_order_relaxed);
    team.open.store((1U << (end - first)) - 1, std::memory_order_relaxed);
    for (int index = first; index < end; ++index) {
      Share& share = shares_[index];
      share.end = split_point(tasks, dealt, index + 1);
      share.left.store(share.end - split_point(tasks, dealt, index), std::memory_order_release);
    }
  }
}

/// Returns how many of the share's tasks this thread got.
int64_t ThreadPool::run_share(int index, int thread) {
  Share& share = shares_[index];
  int64_t done = 0;
  for (int64_t left = share.left; left > 0;) {
    if (!share.left.compare_exchange_weak(left, left - 1)) continue;
    if (left == 1) teams_[index / Team::size].open &= ~(1U << index % Team::size);
    call_(body_, share.end - left, thread);
    ++done;
    left = share.left;
  }
  return done;
}

void ThreadPool::work(int thread) {
  const int teams = static_cast<int>(teams_.size());
  for (int step = 0; step < teams; ++step) {
    const int index = (thread / Team::size + step) % teams;
    Team& team = teams_[index];
    int64_t done = 0;
    for (int offset = 0; offset < Team::size; ++offset) {
      const int member = (thread + offset) % Team::size;
      if ((team.open >> member & 1) != 0) done += run_share(index * Team::size + member, thread);
    }
    if (done > 0 && team.unfinished.fetch_sub(done) == done && --unfinished_teams_ == 0) finished_.raise();
  }
}

void ThreadPool::serve(int thread) {
  const FlushDenormals flush;
  for (uint32_t seen = started_.count(); !stopping_; seen = started_.count()) {
    work(thread);
    started_.wait_past(seen);
  }
}

}  // namespace weft
