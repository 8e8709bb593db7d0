// Copies between the host and the GPU. They go through pinned memory, since others would make the host wait.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "cuda/handles.h"

namespace weft::cuda {

/// Blocks the host until the event has happened.
using AwaitEvent = std::function<void(cudaEvent_t)>;

class Uploads {
 public:
  explicit Uploads(AwaitEvent await);
  /// Waits only if the GPU is behind by all the slabs. The stream is always the same.
  void copy(std::byte* to, std::span<const std::byte> from, cudaStream_t stream);

 private:
  AwaitEvent await_;
  /// For each slab: its last copies have left it.
  std::array<Event, 4> emptied_;
  PinnedMemory slabs_;
  size_t slab_ = 0;
  size_t filled_ = 0;
};

class Downloads {
 public:
  explicit Downloads(AwaitEvent await);
  /// Follows the stream's earlier work.
  void copy(std::span<std::byte> to, const std::byte* from, cudaStream_t stream);

 private:
  AwaitEvent await_;
  Event arrived_;
  PinnedMemory slab_;
};

}  // namespace weft::cuda
