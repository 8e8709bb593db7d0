#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "weft/device/cpu/cores.h"

namespace weft {

class TaskCensus;

/// The threads that run one rank's kernels. The thread that made the pool is thread 0, and alone may use it.
/// Tasks run with denormal numbers flushed to zero, since x86 takes over 100 cycles for each one it meets.
class ThreadPool {
 public:
  /// One thread for each entry of `seats`, kept on those CPUs unless the entry is empty. The caller may use all the
  /// seats between jobs, because any other thread that it starts inherits its CPUs. With a census, it starts none.
  explicit ThreadPool(const std::vector<CpuList>& seats, TaskCensus* census = nullptr);
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Calls `body(task, thread)` for each task below `tasks`, and returns when all are done. Each thread starts on its
  /// own run of tasks, in order, so that successive kernels find their rows in the same cache, and then helps the
  /// others with theirs, in order too. The runs are equal if the threads divide the tasks. `body` must not throw or use
  /// the pool.
  template <typename Body>
  void for_each(int64_t tasks, const Body& body) {
    run(tasks, &body,
        [](const void* erased, int64_t task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* body, int64_t task, int thread);

  /// The tasks from `end - left` to `end` are unclaimed.
  struct alignas(64) Share {
    std::atomic<int64_t> left{0};
    int64_t end = 0;
  };

  /// Neighbouring threads, which are likely to share a cache. With teams, the end of a job costs each thread a few
  /// cache lines and each line a few threads, where otherwise all would look at all shares and count down one number.
  struct alignas(64) Team {
    static constexpr int size = 8;
    /// A bit for each of its shares that has unclaimed tasks.
    std::atomic<uint32_t> open{0};
    /// Of the tasks in its shares, whoever runs them.
    std::atomic<int64_t> unfinished{0};
  };

  /// A counter that threads wait on: spinning at first, then asleep, since ranks may outnumber cores.
  class alignas(64) Signal {
   public:
    uint32_t count() const { return count_.load(); }
    void raise();
    void wait_past(uint32_t seen);

   private:
    std::atomic<uint32_t> count_{0};
    std::atomic<int> sleepers_{0};
  };

  void run(int64_t tasks, const void* body, Call call);
  void return_to_seat() const;
  void deal(int64_t tasks);
  int64_t run_share(int index, int thread);
  void work(int thread);
  void serve(int thread);

  std::vector<Share> shares_;
  std::vector<Team> teams_;
  TaskCensus* census_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<int64_t> unfinished_teams_{0};
  Signal started_;
  Signal finished_;
  CpuList callers_cpus_, callers_seat_, all_seats_;
  std::vector<std::thread> workers_;
};

}  // namespace weft
