#include "cuda/links/nccl_links.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "cuda/context.h"
#include "cuda/links/transfer_plan.h"
#include "weft/base/environment.h"

namespace weft::cuda {
namespace {

/// Asks NCCL to launch all communicators' kernels in the order of the host's calls, and says whether it will.
bool order_launches() {
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  return version >= NCCL_VERSION(2, 26, 0) && environment_variable("NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
}

}  // namespace

class NcclLinks::Transfer final : public DeviceTransfer {
 public:
  Transfer(NcclLinks& links, const Lane& lane, std::function<void()> issue)
      : links_(links), stream_(lane.stream.get()), issue_(std::move(issue)) {}

  void start() override {
    check(cudaEventRecord(links_.kernels_done_.get(), links_.kernels_.flush()), "cudaEventRecord");
    check(cudaStreamWaitEvent(stream_, links_.kernels_done_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
    issue_();
    check(cudaEventRecord(done_.get(), stream_), "cudaEventRecord");
  }

  void wait() override {
    check(cudaStreamWaitEvent(links_.kernels_.flush(), done_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
  }

  void finish() override {
    // The GPU must have the kernels that were held back, to work on meanwhile.
    links_.kernels_.flush();
    links_.await(done_.get());
  }

 private:
  NcclLinks& links_;
  cudaStream_t stream_;
  std::function<void()> issue_;
  Event done_ = make_event();
};

NcclLinks::~NcclLinks() {
  for (const auto& [ranks, group] : groups_) {
    if (group.communicator != nullptr) ncclCommDestroy(group.communicator);
  }
}

// An abort waits for the whole GPU, so one by one, the first would wait forever for a stuck transfer of the second.
void NcclLinks::abort() noexcept {
  if (groups_.empty()) return;
  ncclGroupStart();
  for (const auto& [ranks, group] : groups_) {
    if (group.communicator != nullptr) ncclCommAbort(group.communicator);
  }
  ncclGroupEnd();
  groups_.clear();
}

// Each group's members wait for each other here. All ranks take their groups in the set's order, so none waits forever.
void NcclLinks::connect(int rank, const std::set<std::vector<int>>& groups, const ShareInGroup& share) {
  for (const std::vector<int>& ranks : groups) {
    if (groups_.contains(ranks)) continue;
    if (order_launches() || lanes_.empty()) lanes_.emplace_back();
    Connection group{{.place = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin())}, &lanes_.back()};
    if (ranks.size() > 1) {
      ncclUniqueId id{};
      if (group.place == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
      share(ranks, std::as_writable_bytes(std::span(&id, 1)));
      check_nccl(ncclCommInitRank(&group.communicator, static_cast<int>(ranks.size()), id, group.place),
                 "ncclCommInitRank");
    }
    groups_[ranks] = group;
  }
}

DeviceMemory NcclLinks::allocate_on_host(size_t bytes) { return {allocate_pinned(bytes).release(), cudaFreeHost}; }

std::unique_ptr<DeviceTransfer> NcclLinks::prepare_host_copy(std::byte* to, const std::byte* from, size_t bytes,
                                                             bool to_host) {
  Lane*& lane = host_lanes_[to_host ? 1 : 0];
  if (lane == nullptr) lane = &lanes_.emplace_back();
  return std::make_unique<Transfer>(*this, *lane, [=, stream = lane->stream.get()] {
    check(cudaMemcpyAsync(to, from, bytes, to_host ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice, stream),
          "a copy between the GPU and the host");
  });
}

size_t NcclLinks::staging_bytes() const {
  size_t bytes = 0;
  for (const Lane& lane : lanes_) bytes += lane.staging_bytes;
  return bytes;
}

std::vector<cudaStream_t> NcclLinks::streams() const {
  std::vector<cudaStream_t> all;
  for (const Lane& lane : lanes_) all.push_back(lane.stream.get());
  return all;
}

NcclLinks::Connection NcclLinks::group_of(const std::vector<int>& ranks) const {
  const auto found = groups_.find(ranks);
  if (found == groups_.end()) fail("a transfer's group of GPUs was not connected");
  return found->second;
}

std::unique_ptr<DeviceTransfer> NcclLinks::prepare(const BoxTransfer& transfer, const std::byte* source,
                                                   std::byte* destination) {
  const Connection group = group_of(transfer.ranks);
  Lane& lane = *group.lane;
  TransferPlan plan = plan_transfer(transfer, group, source, destination);
  if (plan.staging_bytes > lane.staging_bytes) {
    check(cudaStreamSynchronize(lane.stream.get()), "the GPU's transfers");
    lane.staging.reset();
    lane.staging = allocate_on_gpu(plan.staging_bytes);
    lane.staging_bytes = plan.staging_bytes;
  }
  return std::make_unique<Transfer>(*this, lane, [this, &lane, plan = std::move(plan)] {
    plan.run(lane.staging.get(), lane.stream.get());
    sent_bytes_ += plan.sent_bytes;
  });
}

std::unique_ptr<DeviceTransfer> NcclLinks::prepare(const std::vector<int>& ranks, Parcels sent, Parcels received) {
  const Connection group = group_of(ranks);
  return std::make_unique<Transfer>(*this, *group.lane,
                                    [this, group, sent, received] { exchange(group, sent, received); });
}

void NcclLinks::exchange(const Connection& group, Parcels sent, Parcels received) {
  cudaStream_t stream = group.lane->stream.get();
  if (const std::span<std::byte> own = sent[group.place]; !own.empty() && own.data() != received[group.place].data()) {
    check(cudaMemcpyAsync(received[group.place].data(), own.data(), own.size(), cudaMemcpyDeviceToDevice, stream),
          "a copy within the GPU");
  }
  as_one_nccl_call([&] {
    for (int peer = 0; peer < std::ssize(sent); ++peer) {
      if (peer == group.place) continue;
      if (const std::span<std::byte> out = sent[peer]; !out.empty()) {
        check_nccl(ncclSend(out.data(), out.size(), ncclUint8, peer, group.communicator, stream), "ncclSend");
        sent_bytes_ += out.size();
      }
      if (const std::span<std::byte> in = received[peer]; !in.empty()) {
        check_nccl(ncclRecv(in.data(), in.size(), ncclUint8, peer, group.communicator, stream), "ncclRecv");
      }
    }
  });
}

void NcclLinks::copy(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, kernels_.flush()), "a copy within the GPU");
}

void NcclLinks::await(cudaEvent_t event) const {
  if (groups_.empty()) return check(cudaEventSynchronize(event), "the GPU's work");
  // A transfer whose peer is lost never ends, and NCCL tells only those who ask.
  cudaError_t status = cudaSuccess;
  while ((status = cudaEventQuery(event)) == cudaErrorNotReady) {
    for (const auto& [ranks, group] : groups_) {
      ncclResult_t trouble = ncclSuccess;
      if (group.communicator == nullptr) continue;
      check_nccl(ncclCommGetAsyncError(group.communicator, &trouble), "ncclCommGetAsyncError");
      check_nccl(trouble, "a transfer");
    }
    std::this_thread::yield();
  }
  check(status, "the GPU's work");
}

}  // namespace weft::cuda
