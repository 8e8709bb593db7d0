#include "weft/runtime/transfers.h"

#include "weft/compile/overlap/chunks.h"
#include "weft/sharding/reshard.h"
#include "weft/transfer/all_to_all.h"
#include "weft/transfer/exchange.h"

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

/// What the members of a collective hold and want.
ExchangeSpec exchange_of(const Instruction& instruction, const Program& program) {
  std::vector<int> group = program.group_of(instruction);
  const TensorType& type = instruction.inputs[0].global;
  const auto* collective = instruction.as<Collective>();
  if (collective == nullptr) return ExchangeSpec::all_reduce(group, instruction.inputs[0].box.shape, type.dtype);

  ExchangeSpec spec{.ranks = std::move(group), .dtype = type.dtype};
  const Mesh& mesh = program.mesh;
  const auto part_of = [&](int member, const Sharding& sharding) {
    const Box part = local_box(mesh, sharding, type.shape, member % mesh.size());
    return instruction.rows ? chunk_of(part, *instruction.rows) : part;
  };
  for (const int member : spec.ranks) {
    spec.sources.push_back(part_of(member, collective->from));
    spec.destinations.push_back(part_of(member, collective->to));
  }
  if (collective->kind == MoveKind::all_reduce || collective->kind == MoveKind::reduce_scatter) {
    spec.reduction = collective->from.reduction;
  }
  if (collective->shift != 0) shift_along_ring(spec, collective->shift);
  return spec;
}

/// Both buffers have a slot of one size for each member. The second input, i32[2, members], says how many of a slot's
/// rows go to the member, and then how many come from it.
Transfer prepare_routed(const Instruction& instruction, std::vector<int> group, const AddressOf& at, Device& device,
                        Communicator& communicator) {
  const size_t members = group.size();
  const Operand& rows = instruction.inputs[0];
  const size_t slot_bytes = rows.bytes() / members;
  const size_t row_bytes = rows.box.shape.back() * byte_size(rows.global.dtype);
  auto operation = std::make_unique<AllToAll>(communicator, std::move(group));
  auto launch = [=, &device, &all = *operation, counts = std::vector<int32_t>(2 * members), source = at(rows),
                 destination = at(instruction.outputs[0]), counts_at = at(instruction.inputs[1]),
                 waits = !instruction.ticket]() mutable {
    device.download(std::as_writable_bytes(std::span(counts)), counts_at);
    for (size_t member = 0; member < members; ++member) {
      all.sending(member) = {source + member * slot_bytes, counts[member] * row_bytes};
      all.receiving(member) = {destination + member * slot_bytes, counts[members + member] * row_bytes};
    }
    waits ? all.run() : all.start();
  };
  return {std::move(operation), std::move(launch)};
}

}  // namespace

Transfer prepare_transfer(const Instruction& instruction, const Program& program, const AddressOf& at, Device& device,
                          Communicator& communicator) {
  if (instruction.inputs.size() == 2) {
    return prepare_routed(instruction, program.group_of(instruction), at, device, communicator);
  }
  auto operation = std::make_unique<Exchange>(communicator, exchange_of(instruction, program));
  auto launch = [&device, &exchange = *operation, source = at(instruction.inputs[0]),
                 destination = at(instruction.outputs[0]), waits = !instruction.ticket] {
    device.synchronize();
    waits ? exchange.run(source, destination) : exchange.start(source, destination);
  };
  return {std::move(operation), launch};
}

}  // namespace weft
