// What the doubles of kernels and libraries need from the double of the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

namespace weft::cuda::doubles {

/// The work runs later, on any thread, but never beside other work. Only then may device memory be touched. A stream
/// that is being captured keeps the work for each launch of the graph, so it must own copies of all that it needs.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// For work that waits for other processes: it is called until it returns true, and holds up its stream meanwhile.
void enqueue_polled(cudaStream_t stream, std::function<bool()> work);
bool is_capturing(cudaStream_t stream);
/// Of our own kernels, and of graphs.
inline std::atomic<uint64_t> launches = 0;

/// Prints "CUDA double: " and the rule that was broken, and aborts, so that no handler can hide it.
[[noreturn]] void violation(std::string_view rule);
inline void require(bool holds, std::string_view rule) {
  if (!holds) violation(rule);
}
/// The bytes must lie within one allocation of cudaMalloc's. No bytes may lie anywhere.
void require_device_memory(const void* data, size_t bytes, std::string_view what);

}  // namespace weft::cuda::doubles
