// Groups the uses of ids, such as tokens by expert or by row of an embedding, keeping their order within each group.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace weft::cuda {

/// `count` ids, of which only those from `first` to `first + held` concern this rank.
struct HeldIds {
  const int32_t* data;
  int64_t count, first, held;
  /// An id that counts as not held, or -1.
  int64_t skipped = -1;

  /// The id's place among the held ones, or `held`.
  constexpr int32_t key(int64_t use) const {
    const int64_t key = data[use] - first;
    return static_cast<int32_t>(key >= 0 && key < held && data[use] != skipped ? key : held);
  }
};

/// Arrays on the device. Uses of ids that are not held come last.
struct SortedIds {
  /// For each held id its first place, and then the number of their uses.
  const int32_t* starts;
  /// For each place, the use.
  const int32_t* uses;
  /// For each use, the place, or -1 if its id is not held.
  const int32_t* places;
};

/// A multiple of 256.
size_t sort_bytes(const HeldIds& ids);
/// The result lies in the workspace.
SortedIds sort_ids(const HeldIds& ids, std::byte* workspace, cudaStream_t stream);

}  // namespace weft::cuda
