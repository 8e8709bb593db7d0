#include <thread>
#include "weft/device/cpu/kernels/attention_tile.h"

namespace weft {
namespace {

/// Queries and keys are cut into as many chunks, and round r pairs query chunk i with key chunk i − r, around the end.
/// No two tasks of a round then write the same rows of dq, dk or dv, so they add straight into the results, in an order
/// that the shapes fix.
///
/// That leaves many threads short of tasks. For them, one job has a task for each tile of dq and for each run of keys,
/// which goes through all the rounds. The scores are then made twice, but every sum keeps its order.
struct AttentionBackward {
  /// Whose gradients a task adds to.
  struct Sides {
    bool queries = true, keys = true;
  };

  Processor& cpu;
  AttentionLayout layout;
  AttentionMask mask;
  FloatsIn q, k, v, out;
  /// The second may be null.
  const float *lse, *dlse;
  FloatsIn dout, dq_accum_input;
  /// dq, dk and dv.
  std::array<FloatsOut, 3> results;
  /// Their sums, during a launch: the results themselves, or a part of the workspace if those are bf16.
  mutable float *dq = nullptr, *dk = nullptr, *dv = nullptr;

  int64_t result_size(size_t result) const {
    return layout.batch * (result == 0 ? layout.seq * layout.query_stride() : layout.keys * layout.key_stride());
  }
  int64_t sum_floats(size_t result) const { return layout.is_bf16 ? round_up(result_size(result), 16) : 0; }
  int64_t round_tasks() const { return layout.batch * layout.kv_heads * chunks(); }
  int64_t workspace_floats() const {
    return mask.workspace_floats() + round_up(round_tasks(), 16) + sum_floats(0) + sum_floats(1) + sum_floats(2) +
           cpu.pool.size() * thread_floats();
  }

  /// Long chunks copy each query tile less often; short ones give more tasks, of which the first round should have 16.
  int64_t chunks() const {
    constexpr int64_t wanted_tasks = 16, longest = 512;

    const int64_t tokens = std::max(layout.seq, layout.keys);
    // The chunks decide the order of the sums, so under `exact` they ignore how many heads this rank has.
    const int64_t heads = cpu.exact ? 4 : layout.batch * layout.kv_heads;
    const int64_t length = round_up(tokens * heads / wanted_tasks, query_tile);
    return ceil_div(tokens, std::clamp(length, query_tile, longest));
  }
  int64_t chunk_start(int64_t tokens, int64_t index) const {
    return unit_split_point(tokens, query_tile, chunks(), index);
  }

  int64_t thread_floats() const {
    return 7 * layout.tile_floats() + 2 * key_block * query_tile + layout.matmul_floats();
  }

  /// The rows of a tensor shaped like q, for the queries of a block, in panels of `query_tile` columns.
  class QueryRows {
   public:
    QueryRows(const AttentionLayout& layout, const TileMatmuls& matmuls, const QueryTile& tile, FloatsIn tensor,
              float* room)
        : layout_(layout),
          matmuls_(matmuls),
          tile_(tile),
          rows_{tensor + layout.query_offset(tile), layout.query_stride()},
          room_(room) {}

    /// sums[key] += Σ weights[key, query] · the query's row, where `sums` is shaped like k.
    void add_to_keys(const PlacedBlock& block, const float* weights, float* sums) {
      // Most blocks have the whole tile. Its panels stay, beside those of the last half that was asked for.
      const bool is_half = block.queries < tile_.count;
      const bool is_ready = std::exchange(ready_[is_half], block.skipped) == block.skipped;
      for (int64_t d = 0; d < layout_.dim; d += query_tile) {
        float* const panel = room_ + is_half * layout_.tile_floats() + d * query_tile;
        const int64_t columns = std::min(query_tile, layout_.dim - d);
        if (!is_ready) matmuls_.prepare(rows_.from(block.skipped, d), block.queries, columns, panel);
        matmuls_.multiply(block.keys, columns, {weights, query_tile}, {panel, block.queries},
                          sums + layout_.key_offset(tile_, block.first_key) + d, layout_.key_stride(), true);
      }
    }

   private:
    const AttentionLayout& layout_;
    const TileMatmuls& matmuls_;
    const QueryTile& tile_;
    AnyMatrix rows_;
    float* room_;
    /// The first query of each of the two.
    std::array<int64_t, 2> ready_{-1, -1};
  };

  /// dout's columns and the deltas carry the scale of the scores, so the scores' gradient has it, for dq and dk alike.
  /// `dq_before` is null for zeros.
  void run_tile(const QueryTile& tile, const AttentionMask::Sight& sight, int64_t first_key, int64_t end_key,
                FloatsIn dq_before, Sides sides, float* scratch) const {
    const Simd& simd = cpu.simd;
    const auto take = [&](int64_t floats) { return std::exchange(scratch, scratch + floats); };
    float *const scores = take(key_block * query_tile), *const gradients = take(key_block * query_tile);
    const TileMatmuls matmuls(cpu, layout.is_bf16, layout.dim, take(layout.matmul_floats()));
    const RightFactor q_columns = layout.gather_scaled(matmuls, tile, q, take(layout.tile_floats()));
    const RightFactor dout_columns = layout.gather_scaled(matmuls, tile, dout, take(layout.tile_floats()));
    QueryRows q_rows(layout, matmuls, tile, q, take(2 * layout.tile_floats()));
    QueryRows dout_rows(layout, matmuls, tile, dout, take(2 * layout.tile_floats()));
    float* const dq_columns = scratch;
    if (sides.queries && dq_before) layout.gather(simd, tile, dq_before, dq_columns);
    if (sides.queries && !dq_before) std::fill_n(dq_columns, layout.dim * query_tile, 0.0f);
    alignas(64) std::array<float, query_tile> tile_lse{}, deltas{};
    std::copy_n(lse + layout.logsumexp_offset(tile), tile.count, tile_lse.begin());
    for (int64_t i = 0, at = layout.query_offset(tile); i < tile.count; ++i, at += layout.query_stride()) {
      const double of_lse = dlse != nullptr ? dlse[layout.logsumexp_offset(tile) + i] : 0;
      deltas[i] = static_cast<float>(layout.scale * (simd.dot(out + at, dout + at, layout.dim) - of_lse));
    }

    sight.for_key_blocks(first_key, end_key, [&](PlacedBlock& block) {
      block.scale = layout.late_scale(matmuls);
      block.cap = layout.cap;
      const int64_t skipped = block.skipped;
      layout.score(matmuls, tile, block, k, q_columns, scores);
      layout.score(matmuls, tile, block, v, dout_columns, gradients);
      simd.softmax_grad(block, &tile_lse[skipped], &deltas[skipped], scores, gradients);
      if (sides.keys) {
        dout_rows.add_to_keys(block, scores, dv);
        q_rows.add_to_keys(block, gradients, dk);
      }
      if (sides.queries) layout.mix(matmuls, tile, block, k, gradients, dq_columns + skipped);
    });
    if (sides.queries) layout.scatter(simd, tile, dq_columns, dq);
  }

  /// The keys all lie in the chunk that this round pairs with the query chunk.
  void run_chunk(int64_t head, int64_t query_chunk, int64_t round, int64_t first_key, int64_t end_key, Sides sides,
                 const OrdinalRange* key_ranges, float* scratch) const {
    QueryTile tile{head / layout.kv_heads, head % layout.kv_heads};
    for (int64_t key = first_key; round == 0 && key < end_key; ++key) {
      std::fill_n(dk + layout.key_offset(tile, key), layout.dim, 0.0f);
      std::fill_n(dv + layout.key_offset(tile, key), layout.dim, 0.0f);
    }
    const int64_t end_query = chunk_start(layout.seq, query_chunk + 1);
    for (tile.first = chunk_start(layout.seq, query_chunk); tile.first < end_query; tile.first += query_tile) {
      tile.count = std::min(query_tile, layout.seq - tile.first);
      for (tile.member = 0; tile.member < layout.group; ++tile.member) {
        const AttentionMask::Sight sight(mask, key_ranges, tile);
        if (!(round == 0 && sides.queries) && !sight.sees_any(first_key, end_key)) break;
        run_tile(tile, sight, first_key, end_key, round == 0 ? dq_accum_input : dq, sides, scratch);
      }
    }
  }

  /// The rounds are one job, since a barrier after each would leave threads idle. `done` counts each key chunk's.
  void run_rounds(const OrdinalRange* key_ranges, int32_t* done, float* scratch) const {
    const int64_t count = chunks(), tasks = round_tasks();
    std::fill_n(done, tasks, 0);
    // Threads take the tasks in order, so those that one waits for are running.
    std::atomic<int64_t> taken = 0;
    cpu.pool.for_each(count * tasks, [&](int64_t, int thread) {
      const int64_t next = taken++, round = next / tasks, task = next % tasks, chunk = task % count;
      // In the round before, these two had this task's keys and its queries.
      for (const int64_t earlier : {task, task - chunk + (chunk + 1) % count}) {
        while (std::atomic_ref(done[earlier]).load() < round) std::this_thread::yield();
      }
      run_chunk(task / count, (chunk + round) % count, round, chunk_start(layout.keys, chunk),
                chunk_start(layout.keys, chunk + 1), {}, key_ranges, scratch + thread * thread_floats());
      ++std::atomic_ref(done[task]);
    });
  }

  /// The chunk that a token is in.
  int64_t chunk_of(int64_t tokens, int64_t token) const {
    int64_t chunk = 0;
    while (chunk_start(tokens, chunk + 1) <= token) ++chunk;
    return chunk;
  }

  void run_keys(int64_t head, int64_t first_key, int64_t end_key, const OrdinalRange* key_ranges,
                float* scratch) const {
    const int64_t count = chunks(), chunk = chunk_of(layout.keys, first_key);
    for (int64_t round = 0; round < count; ++round) {
      run_chunk(head, (chunk + round) % count, round, first_key, end_key, {.queries = false}, key_ranges, scratch);
    }
  }

  void run_queries(const QueryTile& tile, const OrdinalRange* key_ranges, float* scratch) const {
    const int64_t count = chunks(), chunk = chunk_of(layout.seq, tile.first);
    const AttentionMask::Sight sight(mask, key_ranges, tile);
    for (int64_t round = 0; round < count; ++round) {
      const int64_t key_chunk = (chunk + count - round) % count;
      const int64_t first_key = chunk_start(layout.keys, key_chunk), end_key = chunk_start(layout.keys, key_chunk + 1);
      if (round > 0 && !sight.sees_any(first_key, end_key)) continue;
      run_tile(tile, sight, first_key, end_key, round == 0 ? dq_accum_input : dq, {.keys = false}, scratch);
    }
  }

  void run_sides_apart(const OrdinalRange* key_ranges, float* scratch) const {
    const int64_t heads = layout.batch * layout.kv_heads, tiles = ceil_div(layout.seq, query_tile);
    const int64_t run = heads * ceil_div(layout.keys, query_tile) < cpu.pool.size() ? granule : query_tile;
    const int64_t key_tasks = heads * ceil_div(layout.keys, run), query_tasks = heads * layout.group * tiles;
    // Tasks differ much in length, so threads take them from one list, the longest first: early keys and late queries.
    std::atomic<int64_t> taken = 0;
    cpu.pool.for_each(key_tasks + query_tasks, [&](int64_t, int thread) {
      float* const own = scratch + thread * thread_floats();
      const int64_t task = taken++, head = task % heads;
      if (task < key_tasks) {
        const int64_t first_key = task / heads * run;
        return run_keys(head, first_key, std::min(layout.keys, first_key + run), key_ranges, own);
      }
      const int64_t index = (task - key_tasks) / heads, first = (tiles - 1 - index / layout.group) * query_tile;
      run_queries({head / layout.kv_heads, head % layout.kv_heads, index % layout.group, first,
                   std::min(query_tile, layout.seq - first)},
                  key_ranges, own);
    });
  }

  void operator()(float* workspace) const {
    const OrdinalRange* const key_ranges = mask.find_key_ranges(workspace);
    auto* const done = reinterpret_cast<int32_t*>(workspace + mask.workspace_floats());
    float* scratch = workspace + mask.workspace_floats() + round_up(round_tasks(), 16);
    const std::array sums{&dq, &dk, &dv};
    for (size_t i = 0; i < sums.size(); ++i) {
      *sums[i] = layout.is_bf16 ? std::exchange(scratch, scratch + sum_floats(i)) : results[i].f32();
    }
    // With a causal mask, half of the rounds' tasks are empty.
    const bool rounds_suffice = round_tasks() >= 3 * cpu.pool.size() / 2;
    rounds_suffice ? run_rounds(key_ranges, done, scratch) : run_sides_apart(key_ranges, scratch);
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
                                   .mask = {op.settings, io, io.call.inputs[input::lse]},
                                   .q = io.any_in(input::q),
                                   .k = io.any_in(input::k),
                                   .v = io.any_in(input::v),
                                   .out = io.any_in(input::out),
                                   .lse = io.in(input::lse),
                                   .dlse = op.settings.has_dlse ? io.in(input::dlse) : nullptr,
                                   .dout = io.any_in(input::dout),
                                   .dq_accum_input = io.any_accum_input(0),
                                   .results = {io.any_out(0), io.any_out(1), io.any_out(2)}};
  return workspace_kernel<float>(backward.workspace_floats(), backward);
}

}  // namespace weft
