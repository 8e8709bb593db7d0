#include "weft/device/cpu/kernels/attention_mask.h"

namespace weft {
namespace {

/// Of one KV head. So many share a pass over its keys.
constexpr int64_t joint_queries = 8;

struct CacheAttender {
  Processor& cpu;
  float scale, cap;
  int64_t batch, seq, kv_heads, group, dim, capacity, window;
  bool takes_tiles;
  const int32_t *positions, *places, *shared_places, *shared_counts;
  FloatsIn q;
  FloatsOut out;
  float* lse;
  /// Of the keys, and of the values.
  struct Cache {
    FloatsIn fresh, before;
    FloatsOut after;
  } keys, values;

  int64_t thread_floats() const {
    return takes_tiles ? (2 * dim + key_block) * query_tile + key_block * dim
                       : std::min(group, joint_queries) * 2 * (round_up(capacity, 16) + round_up(dim, 16));
  }

  int64_t cache_offset(int64_t sample, int64_t kv_head, int64_t place) const {
    return ((sample * kv_heads + kv_head) * capacity + place) * dim;
  }
  int64_t query_stride() const { return kv_heads * group * dim; }
  int64_t query_offset(const QueryTile& t) const {
    return (t.sample * seq + t.first) * query_stride() + (t.kv_head * group + t.member) * dim;
  }
  float* lse_of(const QueryTile& t) const {
    return lse + ((t.sample * kv_heads + t.kv_head) * group + t.member) * seq + t.first;
  }
  int64_t first_seen(int64_t position) const { return std::max<int64_t>(0, position + 1 - window); }

  void update(const Cache& cache) const {
    convert(cpu.simd, cache.before, cache.after, batch * kv_heads * capacity * dim);
    cpu.for_rows(batch * seq * kv_heads, dim, [&](int64_t row) {
      const int64_t token = row / kv_heads;
      if (places[token] < 0) return;
      convert(cpu.simd, cache.fresh + row * dim, cache.after + cache_offset(token / seq, row % kv_heads, places[token]),
              dim);
    });
  }

  void multiply_few(const AnyGemm& p) const {
    if (!p.b.data.is_bf16()) return cpu.simd.multiply_few_rows(as_f32(p));
    cpu.simd.multiply_few_bf16_rows({p.m,
                                     p.n,
                                     p.k,
                                     {p.a.data.bf16(), p.a.row_stride},
                                     {p.b.data.bf16(), p.b.row_stride, p.b.column_stride},
                                     nullptr,
                                     p.c.f32(),
                                     p.c_stride});
  }

  /// One token's queries, from a member of the group on.
  void attend_alone(const QueryTile& query, int64_t members, float* scratch) const {
    const Simd& simd = cpu.simd;
    const int64_t token = query.sample * seq + query.first, at = query_offset(query);
    if (places[token] < 0) {
      for (int64_t member = 0; member < members; ++member) lse_of(query)[member * seq] = 0;
      return convert(simd, nullptr, out + at, members * dim);
    }
    const int64_t first = first_seen(positions[token]), seen = positions[token] + 1 - first,
                  stride = round_up(seen, 16);
    const int64_t shared = std::max<int64_t>(0, shared_counts[token] - first);
    const std::array<TokenRun, 2> runs = {
        {{shared_places[token] + first, shared}, {places[token] + 1 - (seen - shared), seen - shared}}};
    const auto rows_of = [&](const Cache& cache, const TokenRun& run) {
      return AnyMatrix{cache.after + cache_offset(query.sample, query.kv_head, run.place), dim};
    };
    float *const scores = scratch, *const sums = scores + 2 * members * stride;
    const FloatsOut weights(scores + members * stride, q.is_bf16() ? DType::bf16 : DType::f32);
    for (int64_t done = 0; const TokenRun& run : runs) {
      multiply_few(
          {members, run.count, dim, {q + at, dim}, rows_of(keys, run).transposed(), nullptr, scores + done, stride});
      done += run.count;
    }
    std::array<float, joint_queries> shares;
    for (int64_t member = 0; member < members; ++member) {
      float* const row = scores + member * stride;
      simd.scale(row, cap > 0 ? scale / cap : scale, row, seen);
      if (cap > 0) {
        simd.map({Function::tanh, 0, row, {row, row, row}}, seen);
        simd.scale(row, cap, row, seen);
      }
      const float most = simd.maximum(row, seen);
      const double sum = simd.exponentiate(row, most, 1, weights + member * stride, seen);
      lse_of(query)[member * seq] = most + static_cast<float>(std::log(sum));
      shares[member] = static_cast<float>(1 / sum);
    }
    float* const own_sums = sums + members * dim;
    multiply_few(
        {members, dim, runs[1].count, {weights + shared, stride}, rows_of(values, runs[1]), nullptr, own_sums, dim});
    if (shared > 0) {
      multiply_few({members, dim, shared, {weights, stride}, rows_of(values, runs[0]), nullptr, sums, dim});
      simd.add(sums, own_sums, own_sums, members * dim);
    }
    for (int64_t member = 0; member < members; ++member)
      simd.scale(own_sums + member * dim, shares[member], out + at + member * dim, dim);
  }

  /// Of the tile's type, which is f32.
  Matrix widened(const Cache& cache, int64_t start, int64_t count, float* room) const {
    if (!cache.after.is_bf16()) return {cache.after.f32() + start, dim};
    convert(cpu.simd, cache.after + start, room, count * dim);
    return {room, dim};
  }

  /// With a column for each query and a running softmax, as in attention_tile.h. A key's ordinal is its position.
  void attend_tile(QueryTile tile, float* scratch) const {
    const Simd& simd = cpu.simd;
    for (; tile.count > 0 && places[tile.sample * seq + tile.first] < 0; ++tile.first, --tile.count)
      attend_alone(tile, 1, scratch);
    if (tile.count == 0) return;
    const int64_t token = tile.sample * seq + tile.first;
    float *const queries = scratch, *const results = queries + dim * query_tile,
                 *const scores = results + dim * query_tile, *const room = scores + key_block * query_tile;
    simd.copy(AnyMatrix{q + query_offset(tile), query_stride()}.transposed(), dim, tile.count, queries, query_tile);
    simd.scale(queries, scale, queries, dim * query_tile);
    std::fill_n(results, dim * query_tile, 0.0f);
    alignas(64) std::array<float, query_tile> maxima, sums{}, factors;
    maxima.fill(std::numeric_limits<float>::lowest());
    std::array<int32_t, query_tile> lowest{}, highest{};
    std::copy_n(positions + token, tile.count, highest.begin());
    for (int64_t i = 0; i < tile.count; ++i) lowest[i] = static_cast<int32_t>(first_seen(highest[i]));
    const int64_t earliest = highest[0], latest = highest[tile.count - 1];

    std::array<int32_t, key_block> ordinals;
    for (int64_t first = first_seen(earliest); first <= latest; first += key_block) {
      const int64_t count = std::min(key_block, latest + 1 - first),
                    start = cache_offset(tile.sample, tile.kv_head, places[token] - earliest + first);
      const int64_t seen_by_all = first < first_seen(latest) ? 0 : std::clamp<int64_t>(earliest + 1 - first, 0, count);
      std::iota(ordinals.begin(), ordinals.end(), first);
      simd.multiply_query_tile(
          {count, tile.count, dim, widened(keys, start, count, room), {queries}, nullptr, scores, query_tile});
      simd.softmax_step(
          {count, tile.count, seen_by_all, ordinals.data(), lowest.data(), highest.data(), {}, nullptr, 1, cap}, scores,
          maxima.data(), sums.data(), factors.data());
      simd.scale_columns(results, dim, tile.count, factors.data());
      simd.multiply_query_tile({dim,
                                tile.count,
                                count,
                                widened(values, start, count, room).transposed(),
                                {scores},
                                results,
                                results,
                                query_tile});
    }
    for (int64_t i = 0; i < tile.count; ++i) {
      factors[i] = 1 / sums[i];
      lse_of(tile)[i] = maxima[i] + std::log(sums[i]);
    }
    simd.scale_columns(results, dim, tile.count, factors.data());
    simd.copy(Matrix{results, query_tile}.transposed(), tile.count, dim, out + query_offset(tile), query_stride());
  }

  void operator()(float* workspace) const {
    update(keys);
    update(values);
    // With few tokens, threads need the heads apart.
    const int64_t members = takes_tiles || seq < cpu.pool.size() ? 1 : std::min(group, joint_queries);
    const int64_t length = takes_tiles ? query_tile : 1, tiles = ceil_div(seq, length),
                  parts = ceil_div(group, members);
    cpu.pool.for_each(batch * kv_heads * parts * tiles, [&](int64_t task, int thread) {
      // Late queries see the most keys. They go first, so that the last tasks are short.
      const int64_t first = (tiles - 1 - task % tiles) * length, head = task / tiles;
      const QueryTile tile{head / parts / kv_heads, head / parts % kv_heads, head % parts * members, first,
                           std::min(length, seq - first)};
      float* const scratch = workspace + thread * thread_floats();
      takes_tiles ? attend_tile(tile, scratch) : attend_alone(tile, std::min(members, group - tile.member), scratch);
    });
  }
};

}  // namespace

Kernel cpu_kernel(Processor& cpu, const CachedAttention& op, Operands io) {
  const Shape& q = io.shape(0);
  if (io.size(0) == 0) return plain_kernel([] {});
  const CacheAttender attender{.cpu = cpu,
                               .scale = op.settings.scale,
                               .cap = op.settings.cap,
                               .batch = q[0],
                               .seq = q[1],
                               .kv_heads = q[2],
                               .group = q[3],
                               .dim = q[4],
                               .capacity = io.shape(3)[2],
                               .window = op.settings.window > 0 ? op.settings.window : io.shape(3)[2],
                               // Fewer would leave most lanes of a tile idle.
                               .takes_tiles = op.is_one_run && q[1] >= 8,
                               .positions = io.ints(5),
                               .places = io.ints(6),
                               .shared_places = io.ints(7),
                               .shared_counts = io.ints(8),
                               .q = io.any_in(0),
                               .out = io.any_out(0),
                               .lse = io.out(3),
                               .keys = {io.any_in(1), io.any_in(3), io.any_out(1)},
                               .values = {io.any_in(2), io.any_in(4), io.any_out(2)}};
  return workspace_kernel<float>(cpu.pool.size() * attender.thread_floats(), attender);
}

}  // namespace weft
