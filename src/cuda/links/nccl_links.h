// All transfers go to one stream. Communicators that run side by side on a GPU can deadlock, and these never do.
#pragma once

#include <map>

#include "cuda/handles.h"
#include "cuda/launch_queue.h"
#include "cuda/links/nccl_calls.h"
#include "weft/device/links.h"

namespace weft::cuda {

class NcclLinks final : public DeviceLinks {
 public:
  explicit NcclLinks(LaunchQueue& kernels) : kernels_(kernels) {}
  /// The transfers must have ended, or have been aborted.
  ~NcclLinks();

  void connect(int rank, const std::set<std::vector<int>>& groups, const ShareInGroup& share) override;
  std::unique_ptr<DeviceTransfer> prepare(const BoxMove& move, const std::byte* source,
                                          std::byte* destination) override;
  std::unique_ptr<DeviceTransfer> prepare(const std::vector<int>& ranks, Parcels sent, Parcels received) override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) override;
  size_t staging_bytes() const override { return staging_bytes_; }
  uint64_t sent_bytes() const override { return sent_bytes_; }

  cudaStream_t stream() const { return stream_.get(); }
  /// Blocks the host until the event has happened, or throws once a transfer has failed.
  void await(cudaEvent_t event) const;
  /// Ends transfers that wait for a peer which may never come.
  void abort() noexcept;

 private:
  class Transfer;

  NcclGroup group_of(const std::vector<int>& ranks) const;
  void exchange(NcclGroup group, Parcels sent, Parcels received);

  LaunchQueue& kernels_;
  /// Its kernels get multiprocessors first, since other GPUs wait for them.
  Stream stream_ = make_stream(Urgency::high);
  Event kernels_done_ = make_event();
  std::map<std::vector<int>, NcclGroup> groups_;
  /// Serves each transfer in turn.
  GpuMemory staging_;
  size_t staging_bytes_ = 0;
  uint64_t sent_bytes_ = 0;
};

}  // namespace weft::cuda
