// A block for each row. Bisection finds the limits, so nothing is sorted.
#include <cfloat>

#include "cuda/kernels/draw.h"
#include "cuda/kernels/reduce.cuh"
#include "weft/device/rng.h"

namespace weft::cuda {
namespace {

constexpr int max_draw_threads = 1024;

/// Σ term(weight) over a row.
template <typename Term>
__device__ float sum_over(const float* weights, int size, const Term& term) {
  float sum = 0;
  for (int id = static_cast<int>(threadIdx.x); id < size; id += static_cast<int>(blockDim.x)) sum += term(weights[id]);
  return reduce_block(sum, Plus{});
}

/// The largest weight for which those at least as large come to `wanted`. Weights up to 1 are in the order of their
/// bits.
template <typename Measure>
__device__ float threshold(const float* weights, int size, float wanted, const Measure& measure) {
  uint32_t low = 0;
  for (uint32_t end = __float_as_uint(1.0f) + 1; end - low > 1;) {
    const uint32_t middle = low + (end - low) / 2;
    const float sum =
        sum_over(weights, size, [&](float weight) { return weight >= __uint_as_float(middle) ? measure(weight) : 0; });
    (sum >= wanted ? low : end) = middle;
  }
  return __uint_as_float(low);
}

__global__ void __launch_bounds__(max_draw_threads) draw_kernel(const __grid_constant__ Drawing work, float* scratch) {
  const int64_t row = blockIdx.x;
  const int size = static_cast<int>(work.vocabulary), thread = static_cast<int>(threadIdx.x),
            step = static_cast<int>(blockDim.x);
  const float* const logits = work.logits + row * size;
  float* const weights = scratch + row * size;
  for (int id = thread; id < size; id += step) weights[id] = logits[id];
  __syncthreads();
  for (int64_t at = thread; at < work.seen; at += step) {
    const int id = work.history[row * work.seen + at];
    if (id >= 0) weights[id] = logits[id] > 0 ? logits[id] / work.penalty : logits[id] * work.penalty;
  }
  __syncthreads();
  const float zero_or_nan = sum_over(weights, size, [](float logit) { return logit * 0; });
  float most = -FLT_MAX;
  for (int id = thread; id < size; id += step) most = fmaxf(most, weights[id]);
  most = reduce_block(most, Larger{});
  const bool is_greedy = work.temperature == 0;
  for (int id = thread; id < size; id += step)
    weights[id] = expf((weights[id] - most) / (is_greedy ? 1 : work.temperature));

  float least = 0;
  const auto kept = [&] { return sum_over(weights, size, [&](float weight) { return weight >= least ? weight : 0; }); };
  const float total = kept();
  if (!is_greedy && work.top_k > 0)
    least = threshold(weights, size, static_cast<float>(work.top_k), [](float) { return 1.0f; });
  if (!is_greedy && work.top_p < 1)
    least = fmaxf(least, threshold(weights, size, work.top_p * kept(), [](float weight) { return weight; }));
  float best = 0;
  int token = 0;
  for (int id = thread; id < size; id += step) {
    const float score = is_greedy ? weights[id] : weights[id] / -log1pf(-draw_uniform(work.keys[row], id));
    if (weights[id] < least || !(score > best)) continue;
    best = score;
    token = id;
  }
  token = reduce_block(best == reduce_block(best, Larger{}) ? token : size, [](int a, int b) { return a < b ? a : b; });
  if (thread > 0) return;
  work.tokens[row] = token;
  work.log_probs[row] = logf(weights[token] / total) + zero_or_nan;
}

}  // namespace

size_t workspace_bytes(const Drawing& work) { return work.rows * work.vocabulary * sizeof(float); }

void run(const Drawing& work, std::byte* workspace, cudaStream_t stream) {
  if (work.rows == 0) return;
  launch(draw_kernel, {static_cast<unsigned>(work.rows), threads_for(work.vocabulary, 32, max_draw_threads)}, stream,
         work, reinterpret_cast<float*>(workspace));
}

}  // namespace weft::cuda
