#include "weft/runtime/exchange_of.h"

#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// Stacks the members' parts along a new first dimension, so that each can ask for another's.
void shift_along_ring(ExchangeSpec& spec, int64_t steps) {
  const int64_t members = std::ssize(spec.ranks);
  const auto stack = [](Box& box, int64_t layer) {
    box.origin.insert(box.origin.begin(), layer);
    box.shape.insert(box.shape.begin(), 1);
  };
  for (int64_t member = 0; member < members; ++member) {
    stack(spec.sources[member], member);
    stack(spec.destinations[(member + steps) % members], member);
  }
}

}  // namespace

std::optional<ExchangeSpec> exchange_of(const Instruction& instruction, const Program& program) {
  std::vector<int> group = program.group_of(instruction);
  if (group.empty()) return std::nullopt;
  const TensorType& type = instruction.inputs[0].global;
  const auto* collective = instruction.as<Collective>();
  if (collective == nullptr) return ExchangeSpec::all_reduce(group, instruction.inputs[0].box.shape, type.dtype);

  ExchangeSpec spec{.ranks = std::move(group), .dtype = type.dtype};
  const Mesh& mesh = program.mesh;
  for (const int member : spec.ranks) {
    spec.sources.push_back(local_box(mesh, collective->from, type.shape, member % mesh.size()));
    spec.destinations.push_back(local_box(mesh, collective->to, type.shape, member % mesh.size()));
  }
  if (collective->kind == MoveKind::all_reduce || collective->kind == MoveKind::reduce_scatter) {
    spec.reduction = collective->from.reduction;
  }
  if (collective->shift != 0) shift_along_ring(spec, collective->shift);
  return spec;
}

}  // namespace weft
