// A block for each row. Large blocks keep few rows in flight, and the gradient's pass starts where the sum's ended, so
// that it finds as much of the row as it can in the L2 cache.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "cuda/kernels/loss.h"
#include "cuda/kernels/packs.cuh"
#include "cuda/kernels/reduce.cuh"

namespace weft::cuda {
namespace {

constexpr int max_logit_threads = 1024;

LaunchShape logit_shape(int64_t rows, int64_t width) {
  return {static_cast<unsigned>(rows), threads_for(width, 4 * wide, max_logit_threads)};
}

enum class Sweep : uint8_t { forwards, backwards };

/// Calls `visit(index, pack)` over a row. A vocabulary may be odd, so single elements come before and after the packs.
template <typename Visit>
__device__ void visit_row(Floats logits, int64_t start, int64_t width, Sweep sweep, const Visit& visit) {
  const int64_t head = std::min(-start & (wide - 1), width), packs = (width - head) / wide;
#pragma unroll 2
  for (int64_t pack = threadIdx.x; pack < packs; pack += blockDim.x) {
    const int64_t at = start + head + (sweep == Sweep::forwards ? pack : packs - 1 - pack) * wide;
    visit(at, load<wide>(logits, at));
  }
  const int64_t single = threadIdx.x < head ? threadIdx.x : threadIdx.x + packs * wide;
  if (single < width) visit(start + single, load<1>(logits, start + single));
}

/// Σ exp(logit − shift), where the shift follows the largest logit so far. It is finite even if all are −inf.
struct ExpSum {
  float shift = -FLT_MAX, sum = 0;

  template <int N>
  __device__ void add(const Pack<N>& unscaled, float scale) {
    const Pack<N> logits = pack_of<N>([&](int i) { return unscaled[i] * scale; });
    float largest = shift;
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, logits[i]);
    move_to(largest);
    sum += sum_of(pack_of<N>([&](int i) { return __expf(logits[i] - shift); }));
  }

  __device__ void move_to(float larger) {
    sum *= __expf(shift - larger);
    shift = larger;
  }
};

__device__ ExpSum exp_sum_of_row(Floats logits, int64_t start, int64_t width, float scale = 1) {
  ExpSum own;
  visit_row(logits, start, width, Sweep::backwards, [&](int64_t, const auto& pack) { own.add(pack, scale); });
  own.move_to(reduce_block(own.shift, Larger{}));
  return {own.shift, reduce_block(own.sum, Plus{})};
}

/// scale · exp(logit − shift), plus `dlogit` at the target.
struct SoftmaxGrad {
  Floats out;
  float shift, scale, dlogit;
  /// An index into all the logits, or -1.
  int64_t target;

  template <int N>
  __device__ void operator()(int64_t at, const Pack<N>& logits) const {
    const int place = target >= at && target < at + N ? static_cast<int>(target - at) : -1;
    store(out, at, pack_of<N>([&](int i) { return scale * __expf(logits[i] - shift) + (i == place ? dlogit : 0); }));
  }
};

__device__ int64_t target_index(const LogitRows& in, int64_t row) {
  const int64_t column = in.targets[row] - in.first_id;
  return column >= 0 && column < in.width ? row * in.stride + column : -1;
}

__device__ void write_gradient(const LogitRows& in, int64_t row, float shift, float scale, float dlogit) {
  const int64_t start = row * in.stride;
  visit_row(in.logits, start, in.width, Sweep::forwards,
            SoftmaxGrad{in.gradient, shift, scale, dlogit, target_index(in, row)});
  for (int64_t column = in.width + threadIdx.x; column < in.stride; column += blockDim.x)
    store(in.gradient, start + column, 0.0f);
}

__global__ void __launch_bounds__(max_logit_threads, 1) score_rows_kernel(const __grid_constant__ ScoreRows work) {
  const LogitRows& in = work.in;
  const int64_t row = blockIdx.x;
  const float weight = work.weights != nullptr ? work.weights[row] : 1;
  const ExpSum all = exp_sum_of_row(in.logits, row * in.stride, in.width);
  const float lse = all.shift + logf(all.sum);
  if (threadIdx.x == 0) {
    const int64_t target = target_index(in, row);
    const float logit = target < 0 ? -INFINITY : load(in.logits, target), masked = target < 0 ? -INFINITY : 0;
    work.lse[row] = weight == 0 ? masked : lse;
    work.logit[row] = weight == 0 ? masked : logit;
    work.peak[row] = weight == 0 ? masked : all.shift * work.peak_scale;
    if (work.losses != nullptr)
      work.losses[row] = target < 0 ? 0 : weight * (all.shift - logit + logf(all.sum) + work.z_weight * lse * lse);
  }
  if (work.dloss == nullptr) return;
  __syncthreads();  // The gradient may replace the target's logit.
  const float factor = *work.dloss * weight;
  write_gradient(in, row, all.shift, factor * (1 + 2 * work.z_weight * lse) / all.sum, -factor);
}

__global__ void __launch_bounds__(max_logit_threads, 1)
    score_rows_grad_kernel(const __grid_constant__ ScoreRowsGrad work) {
  const int64_t row = blockIdx.x;
  // A masked row's LSE is 0, by which its exponentials could overflow.
  const float shift = work.dlse[row] == 0 ? FLT_MAX : work.lse[row];
  write_gradient(work.in, row, shift, work.dlse[row], work.dlogit[row]);
}

__global__ void __launch_bounds__(max_logit_threads, 1)
    divergence_rows_kernel(const __grid_constant__ DivergenceRows work) {
  const LogitRows& in = work.in;
  const int64_t row = blockIdx.x, start = row * in.stride;
  const float weight = work.weights[row], scale = work.inverse_temperature;
  const auto lse_of = [&](Floats logits, int64_t width, float* held) {
    if (held != nullptr && work.losses != nullptr) return held[row];
    const ExpSum all = exp_sum_of_row(logits, start, width, scale);
    const float lse = all.shift + logf(all.sum);
    if (held != nullptr && threadIdx.x == 0)
      held[row] = weight != 0 ? lse : in.first_id == 0 && in.width > 0 ? 0 : -INFINITY;
    return lse;
  };
  const float lse = lse_of(in.logits, in.width, work.lse);
  const float teacher_lse = lse_of(work.teacher_logits, work.teacher_width, work.teacher_lse);
  if (work.losses == nullptr) return;

  float divergence = 0;
  for (int64_t column = threadIdx.x; column < in.stride; column += blockDim.x) {
    float excess = 0;
    // A masked row's LSEs are 0, by which its exponentials could overflow.
    if (weight != 0 && column < in.width) {
      const float log_prob = load(in.logits, start + column) * scale - lse;
      excess = __expf(log_prob);
      if (column < work.teacher_width) {
        const float taught = load(work.teacher_logits, start + column) * scale - teacher_lse, wanted = __expf(taught);
        divergence += wanted * (taught - log_prob);
        excess -= wanted;
      }
    }
    if (work.dloss != nullptr) store(in.gradient, start + column, excess * (*work.dloss * weight * scale));
  }
  divergence = reduce_block(divergence, Plus{});
  if (threadIdx.x == 0) work.losses[row] = weight * divergence;
}

}  // namespace

void run(const DivergenceRows& work, cudaStream_t stream) {
  if (work.in.rows > 0) launch(divergence_rows_kernel, logit_shape(work.in.rows, work.in.width), stream, work);
}

void run(const ScoreRows& work, cudaStream_t stream) {
  if (work.in.rows > 0) launch(score_rows_kernel, logit_shape(work.in.rows, work.in.width), stream, work);
}

void run(const ScoreRowsGrad& work, cudaStream_t stream) {
  if (work.in.rows > 0) launch(score_rows_grad_kernel, logit_shape(work.in.rows, work.in.width), stream, work);
}

}  // namespace weft::cuda
