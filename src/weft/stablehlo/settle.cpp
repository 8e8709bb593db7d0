#include "weft/stablehlo/settle.h"

#include <algorithm>
#include <tuple>

#include "weft/sharding/axes.h"

namespace weft::stablehlo {
namespace {

void split_evenly(const Shape& shape, Sharding& sharding) {
  for (size_t dim = 0; dim < shape.size(); ++dim) sharding.dims[dim] = dividing_prefix(sharding.dims[dim], shape[dim]);
}

/// JAX can pass an argument only in equal parts, and along whole axes unless a closed dimension says otherwise.
void settle_argument(const Mesh& mesh, const FlatValue& argument, Sharding& sharding) {
  split_evenly(argument.type.shape, sharding);
  const auto is_sub_axis = [&](const AxisRef& axis) { return axis != mesh.whole(axis.axis); };
  for (size_t dim = 0; dim < sharding.dims.size(); ++dim) {
    Axes& axes = sharding.dims[dim];
    if (argument.annotation && !argument.annotation->dims[dim].open) continue;
    axes.erase(std::ranges::find_if(axes, is_sub_axis), axes.end());
  }
}

/// Unlike Shardy, never takes away what an argument's annotation asks for.
void restore_annotated_axes(const FlatValue& argument, Sharding& sharding) {
  if (!argument.annotation) return;
  const Sharding asked = argument.annotation->sharding();
  for (size_t dim = 0; dim < asked.dims.size(); ++dim) {
    if (!starts_with(sharding.dims[dim], asked.dims[dim])) sharding.dims[dim] = asked.dims[dim];
  }
}

/// A dimension's claim to some axes.
struct Vote {
  int64_t elements = 0;  // of the tensors that have them
  bool passes_through = false;
  int64_t added_parts = 0;
  size_t dim = 0;
  Axes axes;

  auto strength() const { return std::tie(elements, passes_through, added_parts, dim, axes); }
};

/// Of the axes that could still be added to `chosen`, those that the most data lies on already.
Vote winning_vote(const FlatProgram& program, const std::vector<Sharding>& shardings, const FlatOp& op,
                  const Sharding& chosen, size_t joined) {
  std::vector<ValueId> tensors = op.inputs;
  tensors.push_back(op.outputs[0]);
  Vote best;
  for (size_t dim = 0; dim < chosen.dims.size(); ++dim) {
    Sharding others = chosen;
    others.dims[dim].clear();
    for (const ValueId proposer : tensors) {
      for (Axes axes = shardings[proposer].dims[dim]; !axes.empty(); axes.pop_back()) {
        Vote vote{.passes_through = dim != joined, .dim = dim, .axes = axes};
        for (const ValueId id : tensors) {
          if (starts_with(shardings[id].dims[dim], axes)) vote.elements += element_count(program.values[id].type.shape);
        }
        cut_before(vote.axes, splitting_axes(others));
        vote.added_parts = part_count(vote.axes) / part_count(chosen.dims[dim]);
        const bool extends = vote.added_parts > 1 && starts_with(vote.axes, chosen.dims[dim]);
        if (extends && vote.strength() > best.strength()) best = vote;
      }
    }
  }
  return best;
}

/// The result is made whole along the joined dimension, whose axes move to the others where they divide.
Sharding settle_concatenation(const FlatProgram& program, const std::vector<Sharding>& shardings, const FlatOp& op) {
  const Shape& shape = program.values[op.outputs[0]].type.shape;
  const auto joined = static_cast<size_t>(op.source->integer({"dim", "dimension"}));
  Sharding chosen{std::vector<Axes>(shape.size()), shardings[op.outputs[0]].partial};
  for (Vote vote; !(vote = winning_vote(program, shardings, op, chosen, joined)).axes.empty();) {
    chosen.dims[vote.dim] = vote.axes;
  }
  size_t dim = 0;
  for (const AxisRef& axis : std::exchange(chosen.dims[joined], {})) {
    while (dim < shape.size() && (dim == joined || shape[dim] % (part_count(chosen.dims[dim]) * axis.size) != 0)) ++dim;
    if (dim < shape.size()) append(chosen.dims[dim], {&axis, 1});
  }
  return chosen;
}

}  // namespace

void settle(const FlatProgram& program, std::vector<Sharding>& shardings) {
  for (const FlatOp& op : program.ops) {
    // A function returns a value as it has it, and the caller reshards.
    if (op.kind != FlatKind::call_result || splitting_axes(shardings[op.inputs[0]]).empty()) continue;
    shardings[op.outputs[0]] = shardings[op.inputs[0]];
  }
  for (const ValueId id : program.arguments) settle_argument(program.mesh, program.values[id], shardings[id]);
  for (size_t id = 0; id < shardings.size(); ++id) {
    if (program.values[id].splits_evenly) split_evenly(program.values[id].type.shape, shardings[id]);
  }
  const std::vector<Sharding> given = shardings;
  for (const FlatOp& op : program.ops) {
    if (op.kind != FlatKind::concatenation) continue;
    const auto agrees = [&](ValueId id) { return given[id] == given[op.outputs[0]]; };
    if (!std::ranges::all_of(op.inputs, agrees)) shardings[op.outputs[0]] = settle_concatenation(program, given, op);
  }
  for (const ValueId id : program.arguments) restore_annotated_axes(program.values[id], shardings[id]);
}

void settle_for_partitioning(const Function& entry, const FlatProgram& program, std::vector<Sharding>& shardings) {
  for (size_t id = 0; id < shardings.size(); ++id) split_evenly(program.values[id].type.shape, shardings[id]);
  const auto settle_border = [&](ValueId id, const Declaration& declared) {
    declared.type.expect_static();
    settle_argument(program.mesh, {declared.type}, shardings[id]);
    const std::optional<Annotation>& annotation = program.values[id].annotation;
    if (!annotation || std::ranges::equal(shardings[id].dims, annotation->sharding().dims, starts_with)) return;
    refuse_at(*declared.place, "{} cannot be partitioned as {}; split its {} by whole axes that divide it",
              declared.name.empty() ? "this result" : declared.name, to_string(program.mesh, annotation->sharding()),
              to_string(declared.type.shape));
  };
  for (size_t i = 0; i < program.arguments.size(); ++i) settle_border(program.arguments[i], entry.body.arguments[i]);
  for (size_t i = 0; i < program.results.size(); ++i) settle_border(program.results[i], entry.results[i]);
}

}  // namespace weft::stablehlo
