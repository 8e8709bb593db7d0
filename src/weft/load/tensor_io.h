// Moves tensors between files and one rank's buffers, a slab at a time, so that no rank holds more than its own part.
#pragma once

#include <span>
#include <string>

#include "weft/checkpoint/checkpoint.h"
#include "weft/load/model_source.h"
#include "weft/runtime/executor.h"

namespace weft {

// Each passes over the tensors that belong to other stages. Files are f32, and hold the master weights where there are
// any. After loading those, the caller rounds them.

/// Loads the weights and the adapter, where the source has them.
void load_pretrained(Executor& executor, const ModelSource& source);
/// The same for its teacher, if it has one.
void load_teacher(Executor& executor, const ModelSource& source);
void load_buffers(Executor& executor, const Checkpoint& checkpoint, std::span<const std::string> names);

/// A rank's parts of some buffers. Replicas take turns in saving them.
struct HeldPieces {
  /// Fetching a weight that is not finite fails.
  std::vector<Piece> saved;
  /// Another rank saves these.
  std::vector<Piece> replicas;
};
HeldPieces held_pieces(Executor& executor, const Module& module, std::span<const std::string> names);

}  // namespace weft
