// Runs a CUDA grid on the host, with a fiber for each thread of a block.
//
// It is harsher than a GPU. Blocks, warps and lanes run one at a time, each as far as it can, forwards or backwards at
// random, so a missing barrier gives wrong results. Shared memory starts as NaN or as a huge number. A broken rule is a
// `violation`, which aborts. Only one grid may run at a time.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <functional>

namespace weft::cuda {

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulation {

/// Applies the tightest limits among the GPUs since the A100.
void check_launch(dim3 blocks, dim3 threads, size_t shared_bytes);
void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel);

// The rest is for a running kernel.

/// Where a kernel waits. Threads that wait for each other must do so at the same place.
struct Site {
  explicit Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}

  const char* file;
  int line;
};

void wait_for_block(Site site);

inline constexpr size_t max_exchanged_bytes = 64;
/// Waits for the warp's 32 lanes, and returns their values side by side. They last until this lane's next exchange.
const void* exchange_bytes(unsigned mask, const void* value, size_t bytes, Site site);
int lane();

/// The block's memory for `key`, which is made at first use.
void* static_shared_bytes(const void* key, size_t bytes, size_t alignment);
std::byte* dynamic_shared_bytes();

[[noreturn]] void misaligned(size_t alignment, Site site);

}  // namespace emulation
}  // namespace weft::cuda
