// The small kernels of attention: the merge after a ring's step through cuDNN, and generation's attention to a cache.
#include "cuda/attention/kernels.h"
#include "cuda/kernels/floats.cuh"
#include "cuda/kernels/reduce.cuh"

namespace weft::cuda {
namespace {

constexpr int small_block = 128;

__device__ int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

/// The log-sum-exps of one query over both sets of keys.
struct MergedSums {
  float earlier, further;

  /// `series` counts samples and heads.
  __device__ MergedSums(const AttentionMerge& m, int64_t series, int query)
      : earlier(m.earlier_lse[series * m.queries + query]),
        further(query < m.first_query ? -INFINITY
                                      : m.further_lse[series * (m.queries - m.first_query) + query - m.first_query]) {}

  __device__ float both() const { return fmaxf(earlier, further) + log1pf(expf(-fabsf(earlier - further))); }
};

__global__ void merge_outs(AttentionMerge m) {
  const int64_t index = thread_in_grid() * wide, row = index / m.dim;
  if (row >= m.query_rows()) return;
  const int64_t token = row / m.heads();
  const int query = static_cast<int>(token % m.queries);
  const MergedSums sums(m, token / m.queries * m.heads() + row % m.heads(), query);
  const float both = sums.both();
  Pack<wide> out = load<wide>({m.earlier_out, true}, index) * expf(sums.earlier - both);
  if (query >= m.first_query) out = out + load<wide>({m.further_out, true}, index) * expf(sums.further - both);
  store({m.out, true}, index, out);
}

// A kernel of its own, since it may overwrite what many threads of the first one read.
__global__ void merge_lse(AttentionMerge m) {
  const int64_t row = thread_in_grid();
  if (row < m.query_rows()) m.lse[row] = MergedSums(m, row / m.queries, static_cast<int>(row % m.queries)).both();
}

__device__ int64_t cache_start(const CacheAttention& a, int64_t token, int64_t kv_head) {
  return (token / a.queries * a.kv_heads + kv_head) * a.keys * a.dim;
}

__global__ void extend_caches(CacheAttention a) {
  const int64_t index = thread_in_grid(), token = index / a.key_stride();
  if (token >= int64_t{a.samples} * a.queries || a.places[token] < 0) return;
  const int64_t place =
      cache_start(a, token, index / a.dim % a.kv_heads) + int64_t{a.places[token]} * a.dim + index % a.dim;
  store(a.key_cache, place, load(a.k, index));
  store(a.value_cache, place, load(a.v, index));
}

/// A block serves one query. In turn, each thread scores a key, and then adds to its own columns of the result.
__global__ void attend_to_cache(CacheAttention a, float* all_sums) {
  const int64_t row = blockIdx.x, token = row / a.heads(), start = cache_start(a, token, row / a.group % a.kv_heads);
  const int thread = static_cast<int>(threadIdx.x), end = a.places[token] < 0 ? 0 : a.positions[token] + 1;
  const auto offset_of = [&](int key) {
    const int64_t place = key < a.shared_counts[token] ? a.shared_places[token] + key : a.places[token] + 1 - end + key;
    return start + place * a.dim;
  };
  float* const sums = all_sums + row * a.dim;
  float* const weights = static_shared<float[small_block]>();
  for (int column = thread; column < a.dim; column += small_block) sums[column] = 0;
  float maximum = nothing_seen, sum = end == 0 ? 1 : 0;
  for (int first = a.window > 0 && a.window < end ? end - a.window : 0; first < end; first += small_block) {
    const int count = end - first < small_block ? end - first : small_block;
    float dot = 0;
    for (int column = 0; thread < count && column < a.dim; ++column)
      dot += load(a.q, row * a.dim + column) * load(a.key_cache, offset_of(first + thread) + column);
    const float score = thread >= count ? -INFINITY : a.cap > 0 ? a.cap * tanhf(dot * a.scale / a.cap) : dot * a.scale;
    const float most = fmaxf(maximum, reduce_block(score, Larger{})), shrink = expf(maximum - most);
    maximum = most;
    // Each reduction is a barrier as well: one before the weights are replaced, and one before they are read.
    weights[thread] = expf(score - most);
    sum = sum * shrink + reduce_block(weights[thread], Plus{});
    for (int column = thread; column < a.dim; column += small_block) {
      float value = 0;
      for (int key = 0; key < count; ++key)
        value += weights[key] * load(a.value_cache, offset_of(first + key) + column);
      sums[column] = sums[column] * shrink + value;
    }
  }
  for (int column = thread; column < a.dim; column += small_block)
    store(a.out, row * a.dim + column, sums[column] / sum);
  if (thread == 0) {
    a.lse[(token / a.queries * a.heads() + row % a.heads()) * a.queries + token % a.queries] =
        end == 0 ? 0 : maximum + logf(sum);
  }
}

}  // namespace

void run(const AttentionMerge& merge, cudaStream_t stream) {
  launch(merge_outs, {blocks_for(merge.query_rows() * merge.dim / wide, small_block), small_block}, stream, merge);
  launch(merge_lse, {blocks_for(merge.query_rows(), small_block), small_block}, stream, merge);
}

void run(const CacheAttention& a, float* sums, cudaStream_t stream) {
  const int64_t fresh = a.key_stride() * a.samples * a.queries;
  if (fresh > 0) launch(extend_caches, {blocks_for(fresh, small_block), small_block}, stream, a);
  if (a.query_rows() > 0) launch(attend_to_cache, {blocks_for(a.query_rows(), 1), small_block}, stream, a, sums);
}

}  // namespace weft::cuda
