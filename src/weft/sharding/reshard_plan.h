#pragma once

#include <string_view>
#include <vector>

#include "weft/graph/op.h"
#include "weft/sharding/sharding.h"

namespace weft {

enum class MoveKind : uint8_t {
  slice,         // local: keeps a part of what the rank has
  make_partial,  // local: the first rank along the axes keeps its value, and the others take zeros
  permute,
  all_to_all,
  all_gather,
  reduce_scatter,
  all_reduce,
};

std::string_view to_string(MoveKind kind);
constexpr bool is_local(MoveKind kind) { return kind == MoveKind::slice || kind == MoveKind::make_partial; }

/// One step of a reshard. For uneven sizes too, the ranks of each group along `axes` together hold all that any of them
/// needs afterwards, and in a reduction they all start with the same box.
struct Move {
  MoveKind kind;
  Axes axes;
  Sharding result;
};

/// The cheapest moves from one sharding to another. None if the two are the same.
std::vector<Move> plan_reshard(const Sharding& from, const Sharding& to);

/// The bytes that a rank with a largest part sends in one move.
int64_t sent_bytes(const Mesh& mesh, const TensorType& type, const Sharding& from, const Move& move);
/// The same for all the moves of a reshard.
int64_t reshard_bytes(const Mesh& mesh, const TensorType& type, const Sharding& from, const Sharding& to);

}  // namespace weft
