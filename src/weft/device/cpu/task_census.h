// How kernels would spread over more threads than this machine has. A device that is given a census cuts its work as
// usual, but runs all the tasks on the calling thread, and times each by that thread's own clock.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace weft {

/// Of one launch of a kernel.
struct KernelTasks {
  /// The tasks of each job. A job ends at a barrier.
  std::vector<int64_t> jobs;
  double seconds = 0;
  /// Outside the jobs, and in those of one task.
  double serial_s = 0;
  /// Simulated: if each task went to the first free thread, and neither barriers nor memory held any up.
  double shared_s = 0;
};

class TaskCensus {
 public:
  void count_kernel(const std::function<void()>& launch);
  /// Gives `body` each task, with the thread whose run it belongs to.
  void count_job(int64_t tasks, int threads, const std::function<void(int64_t task, int thread)>& body);

  /// The time since the census began that was outside the kernels.
  double between_s() const { return clock_s() - begin_s_ - in_kernels_s_; }

  /// In the order of their launches.
  std::vector<KernelTasks> kernels;

 private:
  /// The calling thread's CPU time, which other programs do not add to.
  static double clock_s();

  KernelTasks current_;
  double begin_s_ = clock_s();
  /// With the time that the counting takes. The second is of the current kernel.
  double in_kernels_s_ = 0, in_jobs_s_ = 0;
};

}  // namespace weft
