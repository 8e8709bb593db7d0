// Where a block's values lie. If its calls take turns with others, as in a pipeline, they lie in slots, which each
// micro-batch is given for the time that it needs them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "weft/compile/arena.h"

namespace weft {

enum Slot : uint8_t {
  /// From the forward pass to the input gradient, or to the end if the weight gradient follows at once.
  saved_slot,
  /// From the forward pass to the weight gradient.
  lasting_slot,
  /// From the input gradient to the weight gradient.
  late_slot,
  /// What lives within one call, unless it fits in a gap of those three.
  forward_slot,
  backward_slot,
  weight_gradient_slot,
};
/// A number for each Slot.
using Slots = std::array<size_t, 6>;

/// Where other calls may run between two parts of a block.
enum class Pauses : uint8_t { none, after_forward, after_each_part };

/// The first steps of a block's second and third part.
struct PartStarts {
  size_t input_gradient = 0;
  size_t weight_gradient = 0;
};

struct Spot {
  /// Empty in a block without pauses.
  std::optional<Slot> slot;
  size_t offset = 0;
};

struct BlockMemory {
  /// All that a block without pauses needs.
  size_t temporary_bytes = 0;
  Slots slot_bytes{};
  /// By Phase: the most that is in use during that part, and what is in use once it has ended.
  std::array<size_t, 3> most_live{};
  std::array<size_t, 3> left_live{};
};

struct BlockPlacement {
  /// One for each lifetime.
  std::vector<Spot> spots;
  BlockMemory memory;
};

BlockPlacement place_block(std::span<const Lifetime> lifetimes, PartStarts starts, Pauses pauses);

}  // namespace weft
