#include "weft/compile/program.h"

#include <algorithm>

#include "weft/compile/lower.h"
#include "weft/compile/stage_ops.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// A micro-batch on a stage, from its first call to its last.
using Visit = std::pair<std::string, int>;

std::map<std::string, Pauses> find_pauses(const Module& module) {
  std::map<std::string, Pauses> pauses;
  for (const auto& [name, calls] : module.sequences()) {
    for (size_t i = 1; i < calls.size(); ++i) {
      const Call& call = calls[i];
      if (call.work == Work::forward ||
          (calls[i - 1].block == call.block && calls[i - 1].micro_batch == call.micro_batch)) {
        continue;
      }
      Pauses& own = pauses[call.block];
      (call.work == Work::weight_gradient ? own.before_weight_gradient : own.after_forward) = true;
    }
  }
  return pauses;
}

ProgramCall select_instructions(const Call& call, const std::vector<Instruction>& instructions) {
  const auto start_of = [&](Phase phase) -> size_t {
    const auto reached = [&](const Instruction& instruction) { return instruction.place.phase >= phase; };
    return std::ranges::find_if(instructions, reached) - instructions.begin();
  };
  const size_t backward = start_of(Phase::input_gradient);
  switch (call.work) {
    case Work::forward: return {call, 0, backward};
    case Work::input_gradient: return {call, backward, start_of(Phase::weight_gradient)};
    case Work::weight_gradient: return {call, start_of(Phase::weight_gradient), instructions.size()};
    case Work::backward: break;
  }
  return {call, backward, instructions.size()};
}

/// Gives each visit a slot, after the temporaries of the blocks that run while any slot is held.
void place_slots(std::vector<ProgramCall>& calls, const std::map<std::string, LoweredBlock>& blocks,
                 size_t buffer_bytes, Program& program) {
  std::map<Visit, size_t> visit_index;
  std::vector<size_t> visit_of_call;
  std::vector<Lifetime> visits;
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto [entry, is_new] = visit_index.emplace(Visit{calls[i].block, calls[i].micro_batch}, visits.size());
    if (is_new) visits.push_back({blocks.at(calls[i].block).slot_bytes, i});
    visits[entry->second].last = i;
    visit_of_call.push_back(entry->second);
  }
  size_t temporary_bytes = 0;
  size_t held = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    const LoweredBlock& block = blocks.at(calls[i].block);
    const Lifetime& visit = visits[visit_of_call[i]];
    if (visit.first != i) held -= block.live_slot_bytes;
    if (held > 0 || visit.bytes > 0) temporary_bytes = std::max(temporary_bytes, block.temporary_bytes);
    program.live_bytes = std::max(program.live_bytes, buffer_bytes + held + block.live_bytes);
    if (visit.last != i) held += block.live_slot_bytes;
  }
  const size_t start = buffer_bytes + temporary_bytes;
  const Placement slots = place_as_they_come(visits);
  for (size_t i = 0; i < calls.size(); ++i) calls[i].slot = start + slots.offsets[visit_of_call[i]];
  program.arena_bytes = std::max(program.arena_bytes, start + slots.total_bytes);
}

}  // namespace

bool Instruction::is_kernel() const {
  return as<Collective>() == nullptr && as<MessageOp>() == nullptr && as<StageSum>() == nullptr &&
         as<Await>() == nullptr;
}

const Port& ProgramCall::port_of(const Instruction& message) const {
  return ports.at(message.as<MessageOp>()->message);
}

std::vector<int> Program::group_of(const Instruction& instruction) const {
  const int mesh_size = static_cast<int>(mesh.size());
  std::vector<int> group;
  if (const auto* collective = instruction.as<Collective>()) {
    for (const int member : mesh.group_of(rank, collective->axes)) group.push_back(pipeline_rank * mesh_size + member);
  } else if (const auto* sum = instruction.as<StageSum>()) {
    for (const int member : sum->pipeline_ranks) group.push_back(member * mesh_size + rank);
  }
  return group;
}

Program compile_program(const Module& module, int rank) {
  Program program{.mesh = module.mesh(), .rank = rank, .pipeline_rank = module.pipeline_rank()};
  size_t buffer_bytes = 0;
  for (const auto& [name, buffer] : module.buffers()) {
    const Operand part{buffer.type, local_box(module.mesh(), buffer.sharding, buffer.type.shape, rank), buffer_bytes};
    program.buffers[name] = part;
    buffer_bytes += aligned_size(part.bytes());
  }

  std::map<std::string, Pauses> pauses = find_pauses(module);
  std::map<std::string, size_t> accumulators;
  std::map<std::string, LoweredBlock> blocks;
  for (const auto& [name, graph] : module.blocks()) {
    LoweredBlock& block = blocks[name] = lower_block(module, graph, pauses[name], program, buffer_bytes, accumulators);
    program.blocks[name] = std::move(block.instructions);
    program.arena_bytes = std::max(program.arena_bytes, buffer_bytes + block.temporary_bytes);
    program.live_bytes = std::max(program.live_bytes, buffer_bytes + block.live_bytes);
  }
  program.accumulators = accumulators.size();

  for (const auto& [name, calls] : module.sequences()) {
    std::vector<ProgramCall>& placed = program.sequences[name];
    for (const Call& call : calls) placed.push_back(select_instructions(call, program.blocks.at(call.block)));
    place_slots(placed, blocks, buffer_bytes, program);
  }
  return program;
}

}  // namespace weft
