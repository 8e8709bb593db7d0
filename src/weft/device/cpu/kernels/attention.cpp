#include <cmath>

#include "weft/device/cpu/kernels/attention_tile.h"

namespace weft {
namespace {

struct AttentionForward {
  Processor& cpu;
  AttentionLayout layout;
  const float *q, *k, *v;
  float *out, *log_sums;

  int64_t thread_floats() const { return (2 * layout.dim + key_block) * query_tile; }

  void run_tile(const QueryTile& tile, float* scratch) const {
    const Simd& simd = cpu.simd;
    float* const queries = scratch;
    float* const results = queries + layout.dim * query_tile;
    float* const scores = results + layout.dim * query_tile;
    alignas(64) std::array<float, query_tile> maxima, sums{}, factors;
    maxima.fill(-INFINITY);
    std::fill_n(results, layout.dim * query_tile, 0.0f);
    layout.gather_scaled(simd, tile, q, queries);

    layout.for_key_blocks(tile, 0, layout.seq, [&](const ScoreBlock& block, int64_t skipped) {
      layout.score(simd, tile, block, k, queries + skipped, scores);
      simd.softmax_step(block, scores, &maxima[skipped], &sums[skipped], factors.data());
      if (block.first_key > 0) simd.scale_columns(results + skipped, layout.dim, block.queries, factors.data());
      layout.mix(simd, tile, block, v, scores, results + skipped);
    });

    float* const tile_log_sums = log_sums + layout.log_sum_offset(tile);
    for (int64_t i = 0; i < tile.count; ++i) {
      tile_log_sums[i] = maxima[i] + std::log(sums[i]);
      factors[i] = 1 / sums[i];
    }
    simd.scale_columns(results, layout.dim, tile.count, factors.data());
    layout.scatter(simd, tile, results, out);
  }

  void operator()(float* workspace) const {
    const int64_t tiles = ceil_div(layout.seq, query_tile);
    cpu.pool.for_each(layout.batch * layout.kv_heads * tiles * layout.group, [&](int64_t task, int thread) {
      // Late queries see the most keys. They go first, so that the last tasks are short.
      const int64_t first = (tiles - 1 - task / layout.group % tiles) * query_tile;
      const int64_t head = task / layout.group / tiles;
      const int64_t count = std::min(query_tile, layout.seq - first);
      run_tile({head / layout.kv_heads, head % layout.kv_heads, task % layout.group, first, count},
               workspace + thread * thread_floats());
    });
  }
};

}  // namespace

Kernel cpu_kernel(Processor& cpu, const Attention& op, Operands io) {
  const AttentionForward forward{cpu, {op, io, io.call.outputs[1]}, io.in(0), io.in(1), io.in(2), io.out(0), io.out(1)};
  return workspace_kernel<float>(cpu.pool.size() * forward.thread_floats(), forward);
}

}  // namespace weft
