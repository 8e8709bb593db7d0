// Ops that leave a value as it is, and change only how it lies on the mesh.
#pragma once

#include <string>

#include "weft/graph/graph.h"
#include "weft/sharding/reshard_plan.h"

namespace weft {

struct ShardingChange : Op {
  ShardingChange(Sharding from, Sharding to, std::string cause)
      : from(std::move(from)), to(std::move(to)), cause(std::move(cause)) {}
  std::string attributes() const override { return cause; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  FactorRule rule(Types inputs) const override;
  OpTraits traits() const override { return {.only_moves = true}; }

  Sharding from;
  Sharding to;
  /// Why the value moves, for people.
  std::string cause;
};

/// Any change of sharding. Its gradient is the way back.
struct Reshard final : ShardingChange {
  using ShardingChange::ShardingChange;
  std::string_view name() const override { return "reshard"; }
  void differentiate(Backward& backward) const override;
};

/// One move of a reshard.
struct Collective : ShardingChange {
  Collective(Sharding from, const ReshardStep& step, std::string cause)
      : ShardingChange(std::move(from), step.result, std::move(cause)), kind(step.kind), axes(step.axes) {}
  std::string_view name() const override { return to_string(kind); }
  std::optional<size_t> in_place_input(size_t result) const override;

  ReshardStep step() const { return {kind, axes, to}; }

  CollectiveKind kind;
  Axes axes;
  /// For a ring shift: each part goes to the rank this much further along `axes`.
  int64_t shift = 0;
};

/// (rows, counts) -> rows: an all-to-all that sends only the first rows for each rank. See ops/packing.h.
struct RaggedAllToAll final : Collective {
  using Collective::Collective;

  int64_t experts_per_token = 0;
  /// Whether the counts are those of the opposite way, and so have the incoming rows first.
  bool reverses_counts = false;
  /// The graph's op, if this is a rank's copy of it.
  const Op* original = nullptr;
};

}  // namespace weft
