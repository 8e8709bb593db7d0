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

ThreadPool::ThreadPool(const std::vector<CpuList>& seats)
    : shares_(seats.size()), callers_cpus_(current_cpus()), callers_seat_(seats.at(0)) {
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
  if (tasks <= 1 || size() == 1) {
    for (int64_t task = 0; task < tasks; ++task) call(body, task, 0);
    return;
  }
  return_to_seat();
  // A thread reads the job only while it holds an unfinished task, so one that wakes late, or never, delays nobody.
  body_ = body;
  call_ = call;
  unfinished_ = tasks;
  const uint32_t jobs_finished = finished_.count();
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].end = split_point(tasks, size(), thread + 1);
    shares_[thread].left = shares_[thread].end - split_point(tasks, size(), thread);
  }
  started_.raise();
  work(0);
  finished_.wait_past(jobs_finished);
}

void ThreadPool::work(int thread) {
  int64_t done = 0;
  for (int offset = 0; offset < size(); ++offset) {
    Share& share = shares_[(thread + offset) % size()];
    for (int64_t left = share.left; left > 0;) {
      if (!share.left.compare_exchange_weak(left, left - 1)) continue;
      call_(body_, share.end - left, thread);
      ++done;
      left = share.left;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.raise();
}

void ThreadPool::serve(int thread) {
  const FlushDenormals flush;
  for (uint32_t seen = started_.count(); !stopping_; seen = started_.count()) {
    work(thread);
    started_.wait_past(seen);
  }
}

}  // namespace weft
