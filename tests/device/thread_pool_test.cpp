#include "weft/device/cpu/thread_pool.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <atomic>
#include <limits>

namespace weft {
namespace {

using testing::Each;
using Seats = std::vector<CpuList>;

TEST(ThreadPool, RunsEachTaskOnceInJobAfterJob) {
  ThreadPool pool{Seats(5)};
  for (int job = 0; job < 2000; ++job) {
    std::vector<int> runs(job % 23);
    std::vector<std::atomic<int>> busy(pool.size());
    pool.for_each(std::ssize(runs), [&](int64_t task, int thread) {
      runs[task] += ++busy[thread];
      --busy[thread];
    });
    ASSERT_THAT(runs, Each(1));
  }
}

TEST(ThreadPool, ThreadsOfOtherTeamsFinishTheRunOfOneThatIsHeldUp) {
  ThreadPool pool{Seats(19)};
  for (const int64_t tasks : {2, 8, 9, 18, 19, 20, 100, 17, 3}) {
    std::vector<int> runs(tasks);
    std::atomic<int64_t> arrived = 0;
    // The first threads to arrive stay until all tasks have begun, so that all but one may be held up.
    pool.for_each(tasks, [&](int64_t task, int) {
      ++runs[task];
      for (const bool stays = ++arrived < pool.size(); stays && arrived < tasks;) std::this_thread::yield();
    });
    ASSERT_THAT(runs, Each(1));
  }
}

TEST(ThreadPool, WakesSleepingThreadsAndFlushesDenormalsOnlyInTasks) {
  const volatile float smallest = std::numeric_limits<float>::min();
  ThreadPool pool{Seats(3)};
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;
  std::vector<float> halves(3, 1);
  pool.for_each(3, [&](int64_t, int thread) {
    for (++arrived; arrived < 3;) std::this_thread::yield();
    halves[thread] = smallest / 2;
  });
  EXPECT_THAT(halves, Each(0.0f));
  EXPECT_GT(smallest / 2, 0.0f);
}

TEST(ThreadPool, KeepsThreadsOnTheirSeatsAndThenFreesTheCaller) {
  const Seats before = Cores::allowed().cores;
  const int seat = before.back().back();
  {
    ThreadPool pool(Seats(2, CpuList{seat}));
    std::vector<int> cpus(50);
    pool.for_each(50, [&](int64_t task, int) { cpus[task] = sched_getcpu(); });
    EXPECT_THAT(cpus, Each(seat));
    EXPECT_EQ(Cores::allowed().cores, Seats{{seat}});
  }
  EXPECT_EQ(Cores::allowed().cores, before);
}

}  // namespace
}  // namespace weft
