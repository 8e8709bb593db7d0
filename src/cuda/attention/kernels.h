// Our own kernels for attention. Tensors are as ops/attention.h describes them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/floats.h"
#include "weft/device/rng.h"

namespace weft::cuda {

/// The log-sum-exp of a query that has seen no key. It is finite, so that differences are never NaN.
inline constexpr float nothing_seen = -1e30f;

struct AttentionSizes {
  int samples = 0, queries = 0, keys = 0, kv_heads = 0, group = 0, dim = 0;

  constexpr int heads() const { return kv_heads * group; }
  /// In elements, from one token to the next.
  constexpr int64_t query_stride() const { return int64_t{heads()} * dim; }
  constexpr int64_t key_stride() const { return int64_t{kv_heads} * dim; }
  /// One for each query of each head.
  constexpr int64_t query_rows() const { return int64_t{samples} * queries * heads(); }
};

/// Attention under any mask. It runs backwards if it has `dout`.
struct TiledAttention : AttentionSizes {
  /// Of all the tensors that are not statistics.
  bool is_bf16 = false;
  float scale = 1, cap = 0;
  /// How far back the window lets a query look.
  int32_t reach = 0;
  DropoutRule dropout;
  uint64_t dropout_salt = 0;
  /// Dropout goes by global heads: that of this rank's first, and how many share a KV head.
  int first_global_head = 0, global_group = 0;
  const int32_t *ordinals = nullptr, *positions = nullptr, *token_keys = nullptr, *key_ordinals = nullptr;
  const void *q = nullptr, *k = nullptr, *v = nullptr;

  /// Forwards: the results over earlier keys, or null. Backwards: the results over all keys.
  const void* given_out = nullptr;
  const float *given_lse = nullptr, *dlse = nullptr;

  void* out = nullptr;
  float* lse = nullptr;

  const void *dout = nullptr, *dq_accum_input = nullptr;
  void *dq = nullptr, *dk = nullptr, *dv = nullptr;

  constexpr uint32_t dropout_key(int64_t token, int head) const {
    return dropout_row_key(dropout_salt, token_keys[token],
                           first_global_head + head / group * global_group + head % group);
  }
};

/// The widest head for which a tile fits into shared memory.
constexpr int widest_head(bool is_bf16) { return is_bf16 ? 512 : 320; }

size_t tiled_workspace_bytes(const AttentionSizes& sizes);
void run_forward(const TiledAttention& attention, std::byte* workspace, cudaStream_t stream);
void run_backward(const TiledAttention& attention, std::byte* workspace, cudaStream_t stream);

/// The bf16 [samples, heads, queries, keys] that tell cuDNN about some of an attention's samples and heads. The keys
/// are a multiple of 8.
struct ScoreTable {
  int first_sample = 0, samples = 0, first_head = 0, heads = 0, first_query = 0, keys = 0;
  std::byte* data = nullptr;
};
/// 0 for the keys from the query's document on, and before those a bias that no score makes up for. It has one head.
void write_document_bias(const TiledAttention& attention, const ScoreTable& table, cudaStream_t stream);
/// 1 where dropout keeps the probability, as on every other device.
void write_dropout_mask(const TiledAttention& attention, const ScoreTable& table, cudaStream_t stream);

/// Joins bf16 attention over earlier keys with that over further ones. The results may replace the earlier ones. The
/// head size is a multiple of 8.
struct AttentionMerge : AttentionSizes {
  /// The queries before this one see no further key. `further_log_sums` leaves them out, and `further_out` does not.
  int first_query = 0;
  std::byte *earlier_out = nullptr, *further_out = nullptr, *out = nullptr;
  const float *earlier_lse = nullptr, *further_lse = nullptr;
  float* lse = nullptr;
};
void run(const AttentionMerge& merge, cudaStream_t stream);

/// `keys` counts the places in the caches, which must already hold the earlier tokens.
struct CacheAttention : AttentionSizes {
  float scale = 1, cap = 0;
  int window = 0;
  const int32_t *positions = nullptr, *places = nullptr, *shared_places = nullptr, *shared_counts = nullptr;
  Floats q, k, v, out, key_cache, value_cache;
  float* lse = nullptr;
};
/// `sums` has a float for each of q's.
void run(const CacheAttention& attention, float* sums, cudaStream_t stream);

}  // namespace weft::cuda
