#include "weft/device/cpu/task_census.h"

#include <algorithm>
#include <ctime>
#include <numeric>
#include <utility>

#include "weft/base/shape.h"

namespace weft {

double TaskCensus::clock_s() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

void TaskCensus::count_kernel(const std::function<void()>& launch) {
  current_ = {};
  in_jobs_s_ = 0;
  const double begin_s = clock_s();
  launch();
  const double outside_s = clock_s() - begin_s - in_jobs_s_;
  for (double* part : {&current_.seconds, &current_.serial_s, &current_.shared_s}) *part += outside_s;
  kernels.push_back(std::move(current_));
  in_kernels_s_ += clock_s() - begin_s;
}

void TaskCensus::count_job(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body) {
  if (tasks == 0) return;
  const double begin_s = clock_s();
  current_.jobs.push_back(tasks);
  std::vector<double> busy_s(threads);
  double now_s = clock_s();
  for (int thread = 0; thread < threads; ++thread) {
    for (int64_t task = split_point(tasks, threads, thread); task < split_point(tasks, threads, thread + 1); ++task) {
      body(task, thread);
      const double before_s = std::exchange(now_s, clock_s());
      *std::ranges::min_element(busy_s) += now_s - before_s;
    }
  }
  const double seconds = std::accumulate(busy_s.begin(), busy_s.end(), 0.0);
  current_.seconds += seconds;
  current_.serial_s += tasks == 1 ? seconds : 0;
  current_.shared_s += std::ranges::max(busy_s);
  in_jobs_s_ += clock_s() - begin_s;
}

}  // namespace weft
