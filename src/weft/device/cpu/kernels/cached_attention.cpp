#include "weft/device/cpu/kernels/kernel.h"
#include "weft/ops/attention.h"

namespace weft {
namespace {

struct CacheAttender {
  Processor& cpu;
  float scale;
  int64_t batch, seq, kv_heads, group, dim, capacity, window;
  const int32_t* positions;
  const float* q;
  float* out;
  /// Of the keys, and of the values.
  struct Cache {
    const float *fresh, *before;
    float* after;
  } keys, values;

  /// Tasks count (sample, token, KV head), as the rows of k and v do.
  int64_t position(int64_t task) const { return positions[task / kv_heads]; }
  int64_t cache_offset(int64_t task) const {
    return (task / kv_heads / seq * kv_heads + task % kv_heads) * capacity * dim;
  }

  void update(const Cache& cache) const {
    if (cache.before != cache.after) std::copy_n(cache.before, batch * kv_heads * capacity * dim, cache.after);
    for (int64_t task = 0; task < batch * seq * kv_heads; ++task) {
      std::copy_n(cache.fresh + task * dim, dim, cache.after + cache_offset(task) + position(task) * dim);
    }
  }

  void attend(int64_t task, float* scores) const {
    const Simd& simd = cpu.simd;
    const int64_t seen = std::min(window, position(task) + 1);
    const int64_t start = cache_offset(task) + (position(task) + 1 - seen) * dim;
    const Matrix seen_keys{keys.after + start, dim}, seen_values{values.after + start, dim};
    simd.multiply_few_rows(
        {group, seen, dim, {q + task * group * dim, dim}, seen_keys.transposed(), nullptr, scores, seen});
    for (float* row = scores; row < scores + group * seen; row += seen) {
      simd.scale(row, scale, row, seen);
      const double sum = simd.exponentiate(row, simd.maximum(row, seen), 1, row, seen);
      simd.scale(row, static_cast<float>(1 / sum), row, seen);
    }
    simd.multiply_few_rows({group, dim, seen, {scores, seen}, seen_values, nullptr, out + task * group * dim, dim});
  }

  void operator()(float* workspace) const {
    update(keys);
    update(values);
    cpu.pool.for_each(batch * seq * kv_heads,
                      [&](int64_t task, int thread) { attend(task, workspace + thread * group * capacity); });
  }
};

}  // namespace

Kernel cpu_kernel(Processor& cpu, const CachedAttention& op, Operands io) {
  const Shape& q = io.shape(0);
  const CacheAttender attender{.cpu = cpu,
                               .scale = op.scale,
                               .batch = q[0],
                               .seq = q[1],
                               .kv_heads = q[2],
                               .group = q[3],
                               .dim = q[4],
                               .capacity = io.shape(3)[2],
                               .window = op.window > 0 ? op.window : io.shape(3)[2],
                               .positions = io.ints(5),
                               .q = io.in(0),
                               .out = io.out(0),
                               .keys = {io.in(1), io.in(3), io.out(1)},
                               .values = {io.in(2), io.in(4), io.out(2)}};
  return workspace_kernel<float>(cpu.pool.size() * attender.group * attender.capacity, attender);
}

}  // namespace weft
