#include "cuda/links/box_copy.h"

#include <algorithm>

#include "cuda/context.h"

namespace weft::cuda {

BoxCopy::BoxCopy(const Box& part, const Box& from, const Box& to, size_t element_bytes) : run_bytes_(element_bytes) {
  size_t from_stride = element_bytes;
  size_t to_stride = element_bytes;
  for (size_t dim = part.shape.size(); dim-- > 0;) {
    from_start_ += (part.origin[dim] - from.origin[dim]) * from_stride;
    to_start_ += (part.origin[dim] - to.origin[dim]) * to_stride;
    const size_t count = part.shape[dim];
    const auto continues = [&](const Loop& inner) {
      return inner.count * inner.from_stride == from_stride && inner.count * inner.to_stride == to_stride;
    };
    if (loops_.empty() && continues({1, run_bytes_, run_bytes_})) {
      run_bytes_ *= count;
    } else if (!loops_.empty() && continues(loops_.back())) {
      loops_.back().count *= count;
    } else if (count > 1) {
      loops_.push_back({count, from_stride, to_stride});
    }
    from_stride *= from.shape[dim];
    to_stride *= to.shape[dim];
  }
}

void BoxCopy::run(const std::byte* from, std::byte* to, cudaStream_t stream) const {
  run_loops(loops_.size(), from + from_start_, to + to_start_, stream);
}

void BoxCopy::run_loops(size_t loops, const std::byte* from, std::byte* to, cudaStream_t stream) const {
  constexpr size_t largest_pitch = 0x7fffffff;
  constexpr cudaMemcpyKind within = cudaMemcpyDeviceToDevice;
  if (loops == 0) return check(cudaMemcpyAsync(to, from, run_bytes_, within, stream), "a copy within the GPU");
  const auto [count, from_stride, to_stride] = loops_[loops - 1];
  if (loops == 1 && std::max(from_stride, to_stride) <= largest_pitch) {
    return check(cudaMemcpy2DAsync(to, to_stride, from, from_stride, run_bytes_, count, within, stream),
                 "a strided copy within the GPU");
  }
  for (size_t i = 0; i < count; ++i) run_loops(loops - 1, from + i * from_stride, to + i * to_stride, stream);
}

}  // namespace weft::cuda
