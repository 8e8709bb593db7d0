// Kernels are held back until something else needs their stream. A run of them that has come before is then replayed
// as a graph, so whatever is static in a step becomes graphs, and the executor need not know.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "cuda/handles.h"
#include "weft/device/device.h"

namespace weft::cuda {

class LaunchQueue {
 public:
  LaunchQueue() : stream_(make_stream()) {}

  /// The same kernel, launched through this queue.
  Kernel adopt(Kernel kernel);

  /// Issues what was held back, and returns the stream for whatever is to follow it.
  cudaStream_t flush();
  /// Drops what was held back.
  void discard() { held_.clear(); }

  /// For the kernels themselves.
  cudaStream_t stream() const { return stream_.get(); }
  /// The kernel that is being issued depends on what the host reads, so it must stay out of graphs.
  void mark_dynamic();

 private:
  struct Adopted {
    Kernel kernel;
    uint64_t serial;
    bool dynamic = false;
  };
  struct Launch {
    std::shared_ptr<Adopted> adopted;
    std::byte* workspace;
  };
  using Graph = std::unique_ptr<CUgraphExec_st, DestroyWith<cudaGraphExecDestroy>>;

  void hold(const std::shared_ptr<Adopted>& adopted, std::byte* workspace);
  void replay_or_issue();
  void issue();
  Graph capture();

  Stream stream_;
  uint64_t serials_ = 0;
  std::vector<Launch> held_;
  Adopted* issuing_ = nullptr;
  /// The serial and the workspace of each launch in a run.
  std::vector<uint64_t> key_;
  /// Null for a run that has come only once.
  std::map<std::vector<uint64_t>, Graph> graphs_;
};

}  // namespace weft::cuda
