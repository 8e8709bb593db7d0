#include "weft/runtime/executor.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

const Collective* as_collective(const Instruction& instruction) {
  return dynamic_cast<const Collective*>(instruction.op.get());
}

/// `arena` may be null when the kernel is only asked for its workspace.
KernelCall make_call(const Instruction& instruction, std::byte* arena, Accumulation accumulation) {
  const auto at = [&](size_t offset) { return arena == nullptr ? nullptr : arena + offset; };
  const auto tensor = [&](const Operand& operand) {
    return DeviceTensor{at(operand.offset), operand.global.dtype, operand.box.shape, operand.box.origin,
                        operand.global.shape};
  };
  KernelCall call{instruction.op.get()};
  for (const Operand& input : instruction.inputs) call.inputs.push_back(tensor(input));
  for (const Operand& output : instruction.outputs) call.outputs.push_back(tensor(output));
  for (const std::optional<Addend>& addend : instruction.addends) {
    const bool adds = addend && !(addend->opens_accumulator && accumulation == Accumulation::begin);
    call.addends.push_back(adds ? at(addend->offset) : nullptr);
  }
  return call;
}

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

ExchangeSpec make_exchange(const Collective& collective, const TensorType& type, const Mesh& mesh, int rank) {
  ExchangeSpec spec{.ranks = mesh.group_of(rank, collective.axes), .dtype = type.dtype};
  for (const int member : spec.ranks) {
    spec.sources.push_back(local_box(mesh, collective.from, type.shape, member));
    spec.destinations.push_back(local_box(mesh, collective.to, type.shape, member));
  }
  if (collective.kind == MoveKind::all_reduce || collective.kind == MoveKind::reduce_scatter) {
    spec.reduction = collective.from.reduction;
  }
  if (collective.shift != 0) shift_along_ring(spec, collective.shift);
  return spec;
}

size_t workspace_bytes(const Program& program, Device& device) {
  size_t most = 0;
  for (const auto& [name, instructions] : program.blocks) {
    for (const Instruction& instruction : instructions) {
      if (as_collective(instruction) != nullptr) continue;
      most = std::max(most, device.prepare(make_call(instruction, nullptr, Accumulation::go_on)).workspace_bytes);
    }
  }
  return most;
}

}  // namespace

Executor::Executor(const Program& program, Device& device, Communicator& communicator)
    : program_(program),
      device_(device),
      communicator_(communicator),
      memory_bytes_(program.arena_bytes + workspace_bytes(program, device)),
      memory_(device.allocate(memory_bytes_)) {
  if (program.mesh.size() != communicator.size() || program.rank != communicator.rank()) {
    fail("a program for rank {} of {} was given to rank {} of {}", program.rank, program.mesh.size(),
         communicator.rank(), communicator.size());
  }
  for (const auto& [name, instructions] : program.blocks) {
    std::vector<Action>& actions = blocks_[name];
    for (const Instruction& instruction : instructions) actions.push_back(prepare(instruction));
  }
}

Executor::Action Executor::prepare(const Instruction& instruction) {
  std::byte* arena = memory_.get();
  if (const Collective* collective = as_collective(instruction)) {
    const ExchangeSpec spec = make_exchange(*collective, instruction.inputs[0].global, program_.mesh, program_.rank);
    return Transfer{{spec, program_.rank}, arena + instruction.inputs[0].offset, arena + instruction.outputs[0].offset};
  }
  Compute compute{device_.prepare(make_call(instruction, arena, Accumulation::go_on))};
  const auto opens = [](const std::optional<Addend>& addend) { return addend && addend->opens_accumulator; };
  if (std::ranges::any_of(instruction.addends, opens)) {
    compute.opening = device_.prepare(make_call(instruction, arena, Accumulation::begin));
  }
  return compute;
}

void Executor::run(std::string_view block, Accumulation accumulation) {
  const auto found = blocks_.find(block);
  if (found == blocks_.end()) fail("the program has no block {}", block);
  std::byte* workspace = memory_.get() + program_.arena_bytes;
  for (const Action& action : found->second) {
    if (const auto* compute = std::get_if<Compute>(&action)) {
      const bool opens = accumulation == Accumulation::begin && compute->opening.launch;
      (opens ? compute->opening : compute->kernel).launch(workspace);
    } else {
      const auto& transfer = std::get<Transfer>(action);
      device_.synchronize();
      communicator_.run(transfer.exchange, transfer.source, transfer.destination);
    }
  }
}

const Operand& Executor::buffer(const std::string& name) const {
  const auto found = program_.buffers.find(name);
  if (found == program_.buffers.end()) fail("the program has no buffer {}", name);
  return found->second;
}

std::byte* Executor::address(const Operand& buffer, size_t at, size_t bytes) const {
  if (at + bytes > buffer.bytes()) fail("bytes {} to {} are outside a buffer of {}", at, at + bytes, buffer.bytes());
  return memory_.get() + buffer.offset + at;
}

void Executor::write(const Operand& buffer, std::span<const std::byte> bytes, size_t at) {
  if (!bytes.empty()) device_.upload(address(buffer, at, bytes.size()), bytes);
}

void Executor::read(const Operand& buffer, std::span<std::byte> bytes, size_t at) {
  if (!bytes.empty()) device_.download(bytes, address(buffer, at, bytes.size()));
}

float Executor::read_scalar(const Operand& buffer) {
  float value = 0;
  read(buffer, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void Executor::poison() {
  // All bits set is a NaN in every floating-point type.
  const std::vector<std::byte> nans(size_t{1} << 20, std::byte{0xff});
  for (size_t at = 0; at < memory_bytes_; at += nans.size()) {
    device_.upload(memory_.get() + at, std::span(nans).first(std::min(nans.size(), memory_bytes_ - at)));
  }
}

}  // namespace weft
