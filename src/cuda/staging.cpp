#include "cuda/staging.h"

#include <algorithm>
#include <cstring>

#include "cuda/context.h"

namespace weft::cuda {
namespace {

/// The samples of a step of a million tokens fit into three.
constexpr size_t slab_bytes = size_t{8} << 20;

}  // namespace

Uploads::Uploads(AwaitEvent await) : await_(std::move(await)), slabs_(allocate_pinned(emptied_.size() * slab_bytes)) {
  std::ranges::generate(emptied_, make_event);
}

void Uploads::copy(std::byte* to, std::span<const std::byte> from, cudaStream_t stream) {
  while (!from.empty()) {
    if (filled_ == slab_bytes) {
      check(cudaEventRecord(emptied_[slab_].get(), stream), "cudaEventRecord");
      slab_ = (slab_ + 1) % emptied_.size();
      filled_ = 0;
      await_(emptied_[slab_].get());
    }
    const size_t bytes = std::min(from.size(), slab_bytes - filled_);
    std::byte* staged = slabs_.get() + slab_ * slab_bytes + filled_;
    std::memcpy(staged, from.data(), bytes);
    check(cudaMemcpyAsync(to, staged, bytes, cudaMemcpyHostToDevice, stream), "a copy to the GPU");
    filled_ += bytes;
    to += bytes;
    from = from.subspan(bytes);
  }
}

Downloads::Downloads(AwaitEvent await)
    : await_(std::move(await)), arrived_(make_event()), slab_(allocate_pinned(slab_bytes)) {}

void Downloads::copy(std::span<std::byte> to, const std::byte* from, cudaStream_t stream) {
  for (size_t at = 0; at < to.size(); at += slab_bytes) {
    const size_t bytes = std::min(to.size() - at, slab_bytes);
    check(cudaMemcpyAsync(slab_.get(), from + at, bytes, cudaMemcpyDeviceToHost, stream), "a copy from the GPU");
    check(cudaEventRecord(arrived_.get(), stream), "cudaEventRecord");
    await_(arrived_.get());
    std::memcpy(to.data() + at, slab_.get(), bytes);
  }
}

}  // namespace weft::cuda
