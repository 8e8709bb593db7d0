#include "weft/device/cpu/kernels/attention_tile.h"

namespace weft {
namespace {

/// Queries and keys are cut into as many chunks, and round r pairs query chunk i with key chunk i − r, around the end.
/// No two tasks of a round then write the same rows of dq, dk or dv, so they add straight into the results, in an order
/// that the shapes fix.
struct AttentionBackward {
  Processor& cpu;
  AttentionLayout layout;
  AttentionMask mask;
  FloatsIn q, k, v, out;
  const float* log_sums;
  FloatsIn dout, dq_addend;
  /// dq, dk and dv.
  std::array<FloatsOut, 3> results;
  /// Their sums, during a launch: the results themselves, or a part of the workspace if those are bf16.
  float *dq = nullptr, *dk = nullptr, *dv = nullptr;

  int64_t result_size(size_t result) const {
    return layout.batch * (result == 0 ? layout.seq * layout.query_stride() : layout.keys * layout.key_stride());
  }
  int64_t sum_floats(size_t result) const { return layout.is_bf16 ? round_up(result_size(result), 16) : 0; }
  int64_t workspace_floats() const {
    return mask.workspace_floats() + sum_floats(0) + sum_floats(1) + sum_floats(2) + cpu.pool.size() * thread_floats();
  }

  /// Long chunks copy each query tile less often; short ones give more tasks, of which the first round should have 16.
  int64_t chunks() const {
    constexpr int64_t wanted_tasks = 16, longest = 512;
    const int64_t tokens = std::max(layout.seq, layout.keys);
    const int64_t length = round_up(tokens * layout.batch * layout.kv_heads / wanted_tasks, query_tile);
    return ceil_div(tokens, std::clamp(length, query_tile, longest));
  }
  int64_t chunk_start(int64_t tokens, int64_t index) const {
    return unit_split_point(tokens, query_tile, chunks(), index);
  }

  /// The size of a tile of queries, either as columns or as rows in panels.
  int64_t tile_floats() const { return round_up(layout.dim, query_tile) * query_tile; }
  int64_t thread_floats() const { return 5 * tile_floats() + 2 * key_block * query_tile + layout.product_floats(); }

  /// Copies the tile's rows of a tensor shaped like q into [query_tile, query_tile] panels.
  void pack_rows(const QueryTile& tile, FloatsIn tensor, float* panels) const {
    const AnyMatrix rows{tensor + layout.query_offset(tile), layout.query_stride()};
    for (int64_t d = 0; d < layout.dim; d += query_tile) {
      cpu.simd.copy(rows.from(0, d), tile.count, std::min(query_tile, layout.dim - d), panels + d * query_tile,
                    query_tile);
    }
  }

  /// tensor[key] += Σ weights[key, query] · the query's row in `panels`, where `tensor` is shaped like k.
  void add_to_keys(const TileProducts& products, const QueryTile& tile, const PlacedBlock& block, const float* weights,
                   const float* panels, float* tensor) const {
    for (int64_t d = 0; d < layout.dim; d += query_tile) {
      float* const sums = tensor + layout.key_offset(tile, block.first_key) + d;
      products.multiply({block.keys,
                         std::min(query_tile, layout.dim - d),
                         block.queries,
                         {weights, query_tile},
                         {panels + d * query_tile, query_tile},
                         sums,
                         sums,
                         layout.key_stride()});
    }
  }

  /// dout's columns and the deltas carry the scale of the scores, so the scores' gradient has it, for dq and dk alike.
  /// `dq_before` is null for zeros.
  void run_tile(const QueryTile& tile, const AttentionMask::Sight& sight, int64_t first_key, int64_t end_key,
                FloatsIn dq_before, float* scratch) const {
    const Simd& simd = cpu.simd;
    const auto take = [&](int64_t floats) { return std::exchange(scratch, scratch + floats); };
    float *const q_columns = take(tile_floats()), *const dout_columns = take(tile_floats());
    float *const q_rows = take(tile_floats()), *const dout_rows = take(tile_floats());
    float* const dq_columns = take(tile_floats());
    float *const scores = take(key_block * query_tile), *const gradients = take(key_block * query_tile);
    const TileProducts products(cpu, layout.is_bf16, layout.dim, scratch);
    layout.gather_scaled(products, tile, q, q_columns);
    layout.gather_scaled(products, tile, dout, dout_columns);
    pack_rows(tile, q, q_rows);
    pack_rows(tile, dout, dout_rows);
    if (!dq_before) {
      std::fill_n(dq_columns, layout.dim * query_tile, 0.0f);
    } else {
      layout.gather(simd, tile, dq_before, dq_columns);
    }
    alignas(64) std::array<float, query_tile> tile_log_sums{}, deltas{};
    std::copy_n(log_sums + layout.log_sum_offset(tile), tile.count, tile_log_sums.begin());
    for (int64_t i = 0, at = layout.query_offset(tile); i < tile.count; ++i, at += layout.query_stride()) {
      deltas[i] = static_cast<float>(layout.scale * simd.dot(out + at, dout + at, layout.dim));
    }

    sight.for_key_blocks(first_key, end_key, [&](const PlacedBlock& block) {
      const int64_t skipped = block.skipped;
      layout.score(products, tile, block, k, q_columns + skipped, scores);
      layout.score(products, tile, block, v, dout_columns + skipped, gradients);
      simd.softmax_grad(block, &tile_log_sums[skipped], &deltas[skipped], scores, gradients);
      add_to_keys(products, tile, block, scores, dout_rows + skipped * query_tile, dv);
      add_to_keys(products, tile, block, gradients, q_rows + skipped * query_tile, dk);
      layout.mix(products, tile, block, k, gradients, dq_columns + skipped);
    });
    layout.scatter(simd, tile, dq_columns, dq);
  }

  void run_chunks(int64_t head, int64_t query_chunk, int64_t key_chunk, const OrdinalRange* key_ranges,
                  float* scratch) const {
    QueryTile tile{head / layout.kv_heads, head % layout.kv_heads};
    const bool first_round = query_chunk == key_chunk;
    const int64_t first_key = chunk_start(layout.keys, key_chunk), end_key = chunk_start(layout.keys, key_chunk + 1);
    for (int64_t key = first_key; first_round && key < end_key; ++key) {
      std::fill_n(dk + layout.key_offset(tile, key), layout.dim, 0.0f);
      std::fill_n(dv + layout.key_offset(tile, key), layout.dim, 0.0f);
    }
    const int64_t end_query = chunk_start(layout.seq, query_chunk + 1);
    for (tile.first = chunk_start(layout.seq, query_chunk); tile.first < end_query; tile.first += query_tile) {
      tile.count = std::min(query_tile, layout.seq - tile.first);
      for (tile.member = 0; tile.member < layout.group; ++tile.member) {
        const AttentionMask::Sight sight(mask, key_ranges, tile);
        if (!first_round && !sight.sees_any(first_key, end_key)) break;
        run_tile(tile, sight, first_key, end_key, first_round ? dq_addend : dq, scratch);
      }
    }
  }

  void run_rounds(const OrdinalRange* key_ranges, float* scratch) const {
    const int64_t count = chunks();
    for (int64_t round = 0; round < count; ++round) {
      cpu.pool.for_each(layout.batch * layout.kv_heads * count, [&](int64_t task, int thread) {
        run_chunks(task / count, (task + round) % count, task % count, key_ranges, scratch + thread * thread_floats());
      });
    }
  }

  void operator()(float* workspace) const {
    const OrdinalRange* const key_ranges = mask.survey_keys(workspace);
    float* scratch = workspace + mask.workspace_floats();
    AttentionBackward placed = *this;
    const std::array sums{&placed.dq, &placed.dk, &placed.dv};
    for (size_t i = 0; i < sums.size(); ++i) {
      *sums[i] = layout.is_bf16 ? std::exchange(scratch, scratch + sum_floats(i)) : results[i].f32();
    }
    placed.run_rounds(key_ranges, scratch);
    for (size_t i = 0; layout.is_bf16 && i < sums.size(); ++i) {
      cpu.for_ranges(result_size(i), 1, [&](int64_t begin, int64_t end) {
        convert(cpu.simd, *sums[i] + begin, results[i] + begin, end - begin);
      });
    }
  }
};

}  // namespace

Kernel cpu_kernel(Processor& cpu, const AttentionGrad& op, Operands io) {
  namespace input = attention_input;
  const AttentionBackward backward{.cpu = cpu,
                                   .layout = {op, io},
                                   .mask = {op.settings, io, io.call.inputs[input::log_sums]},
                                   .q = io.any_in(input::q),
                                   .k = io.any_in(input::k),
                                   .v = io.any_in(input::v),
                                   .out = io.any_in(input::out),
                                   .log_sums = io.in(input::log_sums),
                                   .dout = io.any_in(input::dout),
                                   .dq_addend = io.any_addend(0),
                                   .results = {io.any_out(0), io.any_out(1), io.any_out(2)}};
  return workspace_kernel<float>(backward.workspace_floats(), backward);
}

}  // namespace weft
