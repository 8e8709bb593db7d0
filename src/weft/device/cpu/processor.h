#pragma once

#include <algorithm>

#include "weft/device/cpu/memory.h"
#include "weft/device/cpu/simd.h"
#include "weft/device/cpu/thread_pool.h"

namespace weft {

/// What kernels run on: an instruction set, threads, and each thread's buffer for packed matrices.
class Processor {
 public:
  /// The buffers are not part of any kernel's workspace, so that they keep their addresses and stay in the L2 cache.
  static constexpr int64_t packing_floats = int64_t{128} * 1024;
  /// Work on this many floats takes some microseconds: well above the cost of claiming a task.
  static constexpr int64_t task_floats = int64_t{16} * 1024;

  Processor(const Simd& simd, const std::vector<CpuList>& seats)
      : simd(simd), pool(seats), packing_(allocate_huge_pages(seats.size() * packing_floats * sizeof(float))) {}

  float* packing_buffer(int thread) const { return reinterpret_cast<float*>(packing_.get()) + thread * packing_floats; }

  /// Calls `body(begin, end)` on ranges that cover `count` items of `item_floats` floats each.
  template <typename Body>
  void for_ranges(int64_t count, int64_t item_floats, const Body& body) {
    const int64_t step = ceil_div(task_floats, std::max<int64_t>(1, item_floats));
    pool.for_each(ceil_div(count, step),
                  [&](int64_t task, int) { body(task * step, std::min(count, (task + 1) * step)); });
  }

  /// Calls `body(row)` for each row.
  template <typename Body>
  void for_rows(int64_t rows, int64_t row_floats, const Body& body) {
    for_ranges(rows, row_floats, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) body(row);
    });
  }

  const Simd& simd;
  ThreadPool pool;

 private:
  DeviceMemory packing_;
};

/// Where run `index` starts when `size` items are cut into `parts` nearly equal runs of whole units.
constexpr int64_t unit_split_point(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  return std::min(size, unit * split_point(ceil_div(size, unit), parts, index));
}

}  // namespace weft
