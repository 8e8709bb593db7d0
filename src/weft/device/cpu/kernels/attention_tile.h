// What the forward and backward passes of attention share. Both work on one head's tile of `query_tile` queries and a
// block of keys at a time, with the scores transposed: a row for each key and a column for each query. So keys and
// values are the A of every product and are read where they lie, and softmax never sums across a vector's lanes.
#pragma once

#include <array>

#include "weft/device/cpu/kernels/dropout_keys.h"
#include "weft/device/cpu/kernels/global_rows.h"
#include "weft/device/cpu/kernels/kernel.h"
#include "weft/ops/attention.h"

namespace weft {

/// Whole register tiles, and 24 KiB of scores, which fit in the L1 cache.
inline constexpr int64_t key_block = 96;

/// Some queries of one head.
struct QueryTile {
  int64_t sample, kv_head, member;  // `member` counts within the group that shares the KV head.
  int64_t first, count;
};

/// The sizes of one call, and where a tile's rows are in its tensors.
class AttentionLayout {
 public:
  /// `log_sums` is the [b, k, g, s] tensor.
  AttentionLayout(const AttentionOp& op, Operands io, const DeviceTensor& log_sums)
      : batch(io.shape(0)[0]),
        seq(io.shape(0)[1]),
        kv_heads(io.shape(0)[2]),
        group(io.shape(0)[3]),
        dim(io.shape(0)[4]),
        scale(op.scale),
        mask_(op.dropout),
        sample_keys_(op.drops() ? io.call.inputs.back().as<int32_t>() : nullptr),
        heads_(log_sums, 1) {}

  int64_t query_stride() const { return kv_heads * group * dim; }
  int64_t key_stride() const { return kv_heads * dim; }
  int64_t query_offset(const QueryTile& t) const {
    return (t.sample * seq + t.first) * query_stride() + (t.kv_head * group + t.member) * dim;
  }
  int64_t key_offset(const QueryTile& t, int64_t key) const {
    return (t.sample * seq + key) * key_stride() + t.kv_head * dim;
  }
  int64_t log_sum_offset(const QueryTile& t) const {
    return ((t.sample * kv_heads + t.kv_head) * group + t.member) * seq + t.first;
  }

  /// Copies the tile's rows of a tensor shaped like q into the columns of a [dim, query_tile] matrix.
  void gather(const Simd& simd, const QueryTile& t, const float* tensor, float* columns) const {
    simd.copy(Matrix{tensor + query_offset(t), query_stride()}.transposed(), dim, t.count, columns, query_tile);
  }
  /// The same, times the scale of the scores.
  void gather_scaled(const Simd& simd, const QueryTile& t, const float* tensor, float* columns) const {
    gather(simd, t, tensor, columns);
    simd.scale(columns, scale, columns, dim * query_tile);
  }
  void scatter(const Simd& simd, const QueryTile& t, const float* columns, float* tensor) const {
    simd.copy(Matrix{columns, query_tile}.transposed(), t.count, dim, tensor + query_offset(t), query_stride());
  }

  /// Calls `body(block, skipped)` for the blocks of keys in [begin, end) that the tile sees. A block leaves out the
  /// tile's first `skipped` queries, which see none of it. `begin` is not past the tile's first query.
  template <typename Body>
  void for_key_blocks(const QueryTile& t, int64_t begin, int64_t end, const Body& body) const {
    std::array<uint32_t, query_tile> row_keys{};
    if (sample_keys_) {
      const int64_t first_row = heads_.global_row(t.kv_head * group + t.member) * seq + t.first;
      for (int64_t i = 0; i < t.count; ++i) row_keys[i] = dropout_row_key(mask_, sample_keys_[t.sample], first_row + i);
    }
    const auto visit = [&](int64_t first_key, int64_t keys, int64_t skipped) {
      const uint32_t* dropout_keys = sample_keys_ ? row_keys.data() + skipped : nullptr;
      body(ScoreBlock{keys, t.count - skipped, first_key, t.first + skipped, dropout_rule(mask_), dropout_keys},
           skipped);
    };
    end = std::min(end, t.first + t.count);
    const int64_t middle = std::min(end, t.first + query_tile / 2);
    for (int64_t key = begin; key < middle; key += key_block) visit(key, std::min(key_block, middle - key), 0);
    if (middle < end) visit(middle, end - middle, query_tile / 2);
  }

  /// scores[key, query] = rows[key] · columns[:, query], where `rows` is shaped like k.
  void score(const Simd& simd, const QueryTile& t, const ScoreBlock& block, const float* rows, const float* columns,
             float* scores) const {
    const Matrix keys{rows + key_offset(t, block.first_key), key_stride()};
    simd.multiply_query_tile({block.keys, block.queries, dim, keys, {columns}, nullptr, scores, query_tile});
  }
  /// columns[:, query] += Σ weights[key, query] · rows[key].
  void mix(const Simd& simd, const QueryTile& t, const ScoreBlock& block, const float* rows, const float* weights,
           float* columns) const {
    const Matrix keys{rows + key_offset(t, block.first_key), key_stride()};
    simd.multiply_query_tile(
        {dim, block.queries, block.keys, keys.transposed(), {weights}, columns, columns, query_tile});
  }

  int64_t batch, seq, kv_heads, group, dim;
  float scale;

 private:
  DropoutMask mask_;
  const int32_t* sample_keys_;
  GlobalRows heads_;
};

}  // namespace weft
