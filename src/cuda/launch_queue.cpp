#include "cuda/launch_queue.h"

#include "cuda/context.h"

namespace weft::cuda {
namespace {

/// Fewer kernels are issued as fast one by one.
constexpr size_t shortest_graph = 4;
/// Bounds the driver's memory. Runs past it are issued kernel by kernel.
constexpr size_t most_graphs = 4096;
constexpr size_t library_alignment = 256;
constexpr size_t given_alignment = 64;

}  // namespace

Kernel LaunchQueue::adopt(Kernel kernel) {
  const size_t slack = kernel.workspace_bytes == 0 ? 0 : library_alignment - given_alignment;
  const auto adopted = std::make_shared<Adopted>(Adopted{std::move(kernel), serials_++});
  return {adopted->kernel.workspace_bytes + slack, [this, adopted](std::byte* workspace) { hold(adopted, workspace); }};
}

void LaunchQueue::hold(const std::shared_ptr<Adopted>& adopted, std::byte* workspace) {
  if (adopted->dynamic) flush();
  held_.push_back({adopted, workspace + -reinterpret_cast<uintptr_t>(workspace) % library_alignment});
  if (adopted->dynamic) flush();
}

void LaunchQueue::mark_dynamic() {
  if (issuing_ != nullptr) issuing_->dynamic = true;
}

cudaStream_t LaunchQueue::flush() {
  // A kernel that is being issued comes after all before it.
  if (issuing_ != nullptr) return stream();
  try {
    held_.size() < shortest_graph ? issue() : replay_or_issue();
  } catch (...) {
    issuing_ = nullptr;
    discard();
    throw;
  }
  discard();
  return stream();
}

void LaunchQueue::replay_or_issue() {
  key_.clear();
  for (const Launch& launch : held_) {
    key_.insert(key_.end(), {launch.adopted->serial, reinterpret_cast<uintptr_t>(launch.workspace)});
  }
  const auto known = graphs_.find(key_);
  if (known == graphs_.end()) {
    // The first time lets libraries load and allocate what they need, and shows which kernels are dynamic.
    if (graphs_.size() < most_graphs) graphs_.emplace(key_, nullptr);
    return issue();
  }
  if (!known->second) known->second = capture();
  check(cudaGraphLaunch(known->second.get(), stream()), "cudaGraphLaunch");
}

void LaunchQueue::issue() {
  for (const Launch& launch : held_) {
    issuing_ = launch.adopted.get();
    issuing_->kernel.launch(launch.workspace);
  }
  issuing_ = nullptr;
}

LaunchQueue::Graph LaunchQueue::capture() {
  using Recording = std::unique_ptr<CUgraph_st, DestroyWith<cudaGraphDestroy>>;
  // In this mode, the thread that saves a checkpoint may go on with its copies.
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  cudaGraph_t recorded = nullptr;
  try {
    issue();
  } catch (...) {
    cudaStreamEndCapture(stream(), &recorded);
    const Recording dropped(recorded);
    throw;
  }
  check(cudaStreamEndCapture(stream(), &recorded), "cudaStreamEndCapture");
  const Recording recording(recorded);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, recorded, 0), "cudaGraphInstantiateWithFlags");
  return Graph(graph);
}

}  // namespace weft::cuda
