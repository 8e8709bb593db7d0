#include "cuda/links/nccl_links.h"

#include <algorithm>
#include <thread>

#include "cuda/context.h"
#include "cuda/links/move_plan.h"

namespace weft::cuda {

class NcclLinks::Transfer final : public DeviceTransfer {
 public:
  Transfer(NcclLinks& links, std::function<void()> issue) : links_(links), issue_(std::move(issue)) {}

  void start() override {
    check(cudaEventRecord(links_.kernels_done_.get(), links_.kernels_.flush()), "cudaEventRecord");
    check(cudaStreamWaitEvent(links_.stream(), links_.kernels_done_.get(), cudaEventWaitDefault),
          "cudaStreamWaitEvent");
    issue_();
    check(cudaEventRecord(done_.get(), links_.stream()), "cudaEventRecord");
  }

  void wait() override {
    check(cudaStreamWaitEvent(links_.kernels_.flush(), done_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
  }

 private:
  NcclLinks& links_;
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
    NcclGroup group{.place = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin())};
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

NcclGroup NcclLinks::group_of(const std::vector<int>& ranks) const {
  const auto found = groups_.find(ranks);
  if (found == groups_.end()) fail("a transfer's group of GPUs was not connected");
  return found->second;
}

std::unique_ptr<DeviceTransfer> NcclLinks::prepare(const BoxMove& move, const std::byte* source,
                                                   std::byte* destination) {
  MovePlan plan = plan_move(move, group_of(move.ranks), source, destination);
  if (plan.staging_bytes > staging_bytes_) {
    check(cudaStreamSynchronize(stream()), "the GPU's transfers");
    staging_.reset();
    staging_ = allocate_on_gpu(plan.staging_bytes);
    staging_bytes_ = plan.staging_bytes;
  }
  return std::make_unique<Transfer>(*this, [this, plan = std::move(plan)] {
    plan.run(staging_.get(), stream());
    sent_bytes_ += plan.sent_bytes;
  });
}

std::unique_ptr<DeviceTransfer> NcclLinks::prepare(const std::vector<int>& ranks, Parcels sent, Parcels received) {
  return std::make_unique<Transfer>(
      *this, [this, group = group_of(ranks), sent, received] { exchange(group, sent, received); });
}

void NcclLinks::exchange(NcclGroup group, Parcels sent, Parcels received) {
  if (const std::span<std::byte> own = sent[group.place]; !own.empty() && own.data() != received[group.place].data()) {
    check(cudaMemcpyAsync(received[group.place].data(), own.data(), own.size(), cudaMemcpyDeviceToDevice, stream()),
          "a copy within the GPU");
  }
  as_one_nccl_call([&] {
    for (int peer = 0; peer < std::ssize(sent); ++peer) {
      if (peer == group.place) continue;
      if (const std::span<std::byte> out = sent[peer]; !out.empty()) {
        check_nccl(ncclSend(out.data(), out.size(), ncclUint8, peer, group.communicator, stream()), "ncclSend");
        sent_bytes_ += out.size();
      }
      if (const std::span<std::byte> in = received[peer]; !in.empty()) {
        check_nccl(ncclRecv(in.data(), in.size(), ncclUint8, peer, group.communicator, stream()), "ncclRecv");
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
