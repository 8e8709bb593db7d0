#pragma once

#include <algorithm>
#include <array>

#include "weft/device/cpu/dot/dot_unit.h"
#include "weft/device/cpu/memory.h"
#include "weft/device/cpu/simd.h"
#include "weft/device/cpu/thread_pool.h"

namespace weft {

/// One thread's state during a matmul.
struct alignas(64) MatmulScratch {
  static constexpr int64_t floats = int64_t{128} * 1024;
  static constexpr int64_t strip_floats = int64_t{32} * 1024, sum_floats = int64_t{224} * 1024;

  /// For packed operands. It is not part of a kernel's workspace, so that it keeps its address and stays cached.
  float* buffer = nullptr;
  /// Only matmuls of bf16 touch these: a converted strip of A, and the sums of the thread's rectangle of C.
  float *strip = nullptr, *sums = nullptr;
  /// Only fp8 touches this: a block of B or a strip of A, once it is rounded.
  Bf16* rounded = nullptr;
  int64_t block_id = -1;  // Whose B is in the buffer.
  /// `result` is the block with the matmul's own C and accumulation input.
  AnyGemm block, next_block, result;
  /// Count for the thread's rectangle of C, whoever works on it. A block's strips take turns among them.
  std::array<std::atomic<int32_t>, 16> strips_done{};
};

/// What kernels run on: an instruction set and threads.
class Processor {
 public:
  /// Work on this many floats takes some microseconds: well above the cost of claiming a task.
  static constexpr int64_t task_floats = int64_t{16} * 1024;
  /// Tasks shrink as far as this, where threads would otherwise go without.
  static constexpr int64_t least_task_floats = 2048;

  Processor(const Simd& simd, const std::vector<CpuList>& seats, TaskCensus* census = nullptr)
      : simd(simd),
        pool(seats, census),
        matmul_scratch(seats.size()),
        buffers_(allocate_huge_pages(round_up(pool.size() * MatmulScratch::floats * sizeof(float), huge_page_bytes))),
        bf16_buffers_(allocate_huge_pages(pool.size() * bf16_floats * sizeof(float))),
        fp8_buffers_(allocate_huge_pages(pool.size() * MatmulScratch::floats * sizeof(float))) {
    for (int thread = 0; thread < pool.size(); ++thread) {
      matmul_scratch[thread].buffer = reinterpret_cast<float*>(buffers_.get()) + thread * MatmulScratch::floats;
      matmul_scratch[thread].strip = reinterpret_cast<float*>(bf16_buffers_.get()) + thread * bf16_floats;
      matmul_scratch[thread].sums = matmul_scratch[thread].strip + MatmulScratch::strip_floats;
      matmul_scratch[thread].rounded = reinterpret_cast<Bf16*>(fp8_buffers_.get()) + 2 * thread * MatmulScratch::floats;
    }
  }

  /// Enough that no thread waits long for the last one.
  int64_t wanted_tasks() const { return int64_t{2} * pool.size(); }

  /// Calls `body(begin, end)` on ranges that cover `count` items of `item_floats` floats each.
  template <typename Body>
  void for_ranges(int64_t count, int64_t item_floats, const Body& body) {
    int64_t floats = task_floats;
    while (floats > least_task_floats && count * item_floats < wanted_tasks() * floats) floats /= 2;
    const int64_t step = ceil_div(floats, std::max<int64_t>(1, item_floats));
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
  /// Multiplies bf16. Without one, such factors are widened as they are packed.
  const DotUnit* bf16_unit = nullptr;
  const DotUnit* int8_unit = supported_int8_units().front();
  /// As in CpuOptions.
  bool exact = false;
  ThreadPool pool;
  std::vector<MatmulScratch> matmul_scratch;

 private:
  static constexpr int64_t bf16_floats = MatmulScratch::strip_floats + MatmulScratch::sum_floats;

  DeviceMemory buffers_, bf16_buffers_, fp8_buffers_;
};

/// Where run `index` starts when `size` items are cut into `parts` nearly equal runs of whole units.
constexpr int64_t unit_split_point(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  return std::min(size, unit * split_point(ceil_div(size, unit), parts, index));
}

}  // namespace weft
