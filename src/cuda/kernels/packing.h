// The two ends of the all-to-all that carries tokens to their experts. See weft/ops/packing.h.
#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "cuda/kernels/floats.h"

namespace weft::cuda {

/// Tokens in global coordinates, which are also the rows of a rank's part of a [batch, seq, ...] tensor.
struct TokenBox {
  int32_t first_sample, samples, first_position, positions;

  constexpr int32_t size() const { return samples * positions; }
};

/// The tokens of a box that chose one of a range of experts.
struct WantedTokens {
  TokenBox box;
  int32_t first_expert, experts;
};

struct TokenExchange {
  const int32_t* ids;
  TokenBox ids_box;
  int64_t per_token;
  /// [ranks, capacity, width]
  Floats slots;
  int64_t ranks, capacity, width;
  /// Of the largest box of a set.
  int64_t most_tokens;
  /// The tensor that is read or written, with a row for each token of the box.
  Floats rows;
  TokenBox rows_box;
};

/// It has no slots and no rows.
struct Counting : TokenExchange {
  /// One for each set.
  int32_t* counts;
};

struct Packing : TokenExchange {};

struct Unpacking : TokenExchange {
  Floats accum_input;
};

struct RoundSelection {
  const int32_t* ids;
  TokenBox ids_box;
  int64_t per_token;
  /// Null for the first.
  const int32_t* round;
  int64_t choices, capacity, hosts;
  int32_t *kept, *slot_ids, *loads;
};

size_t workspace_bytes(const TokenExchange& work, std::span<const WantedTokens> sets);
void run(const Counting& work, std::span<const WantedTokens> sets, std::byte* workspace, cudaStream_t stream);
void run(const Packing& work, std::span<const WantedTokens> sets, std::byte* workspace, cudaStream_t stream);
void run(const Unpacking& work, std::span<const WantedTokens> sets, std::byte* workspace, cudaStream_t stream);
void run(const RoundSelection& work, std::span<const WantedTokens> owners, std::span<const WantedTokens> hosts,
         cudaStream_t stream);

}  // namespace weft::cuda
