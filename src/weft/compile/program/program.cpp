#include "weft/compile/program/program.h"

#include <algorithm>

#include "weft/base/parallel_for.h"
#include "weft/compile/overlap/early_start.h"
#include "weft/compile/overlap/pairs.h"
#include "weft/compile/passes/offload.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/compile/program/lower.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// A micro-batch on a stage, from its first call to its last.
using Visit = std::pair<std::string, int>;

bool generates(const Module& module, const std::string& name) {
  const Graph& graph = module.graphs().at(name).graph;
  const auto is_its = [&](const std::string& buffer) {
    return module.buffers().at(buffer).kind == BufferKind::generation;
  };
  return std::ranges::any_of(graph.inputs(), is_its, [&](ValueId id) { return graph.value(id).name; }) ||
         std::ranges::any_of(graph.outputs(), is_its, &Output::name);
}

/// If one graph of a sequence pauses, all count as pausing, so that their stashes can take turns in the same memory.
std::map<std::string, Pauses> find_pauses(const Module& module) {
  std::map<std::string, Pauses> pauses;
  for (const auto& [name, calls] : module.sequences()) {
    bool any_pauses = false;
    for (size_t i = 1; i < calls.size(); ++i) {
      const Call& call = calls[i];
      if (call.work == Work::forward ||
          (calls[i - 1].graph == call.graph && calls[i - 1].micro_batch == call.micro_batch)) {
        continue;
      }
      any_pauses = true;
      if (call.work == Work::weight_gradient) pauses[call.graph] = Pauses::after_each_part;
    }
    for (const Call& call : calls) {
      if (any_pauses) pauses.try_emplace(call.graph, Pauses::after_forward);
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

/// The most that the calls of a sequence have in use at once.
size_t most_live_in(const std::vector<ProgramCall>& calls, const std::map<std::string, GraphMemory>& graphs) {
  std::map<Visit, size_t> left_by;
  size_t held = 0;
  size_t most = 0;
  // What the call before this one uses while the two take turns, beyond what it leaves.
  size_t partner = 0;
  for (const ProgramCall& call : calls) {
    const GraphMemory& graph_memory = graphs.at(call.graph);
    size_t& left = left_by[{call.graph, call.micro_batch}];
    held -= left;
    const auto run = [&](Phase part) {
      most = std::max(most, held + partner + graph_memory.most_live[static_cast<size_t>(part)]);
      left = graph_memory.left_live[static_cast<size_t>(part)];
    };
    if (call.work == Work::forward) run(Phase::forward);
    if (call.work == Work::input_gradient || call.work == Work::backward) run(Phase::input_gradient);
    if (call.work == Work::weight_gradient || call.work == Work::backward) run(Phase::weight_gradient);
    held += left;
    partner = call.leads_pair ? graph_memory.most_live[static_cast<size_t>(Phase::forward)] - left : 0;
  }
  return most;
}

bool needs_stash(Work work, Stash stash, Pauses pauses) {
  const bool is_late = work == Work::weight_gradient && pauses == Pauses::after_each_part;
  switch (stash) {
    case saved_stash: return !is_late;
    case lasting_stash: return true;
    case late_stash: return work != Work::forward;
    case forward_stash: return work == Work::forward;
    case backward_stash: return work != Work::forward && !is_late;
    case weight_gradient_stash: return work == Work::weight_gradient || work == Work::backward;
  }
  return false;
}

/// Gives each visit its stashes, from `start` on, of which `live` bytes are in use at most. Returns their end.
size_t place_stashes(std::vector<ProgramCall>& calls, const std::map<std::string, GraphMemory>& graphs,
                     const std::map<std::string, Pauses>& pauses, size_t start, size_t live, ArenaEffort effort) {
  // A visit's stashes follow each other in `stashes`.
  std::map<Visit, size_t> first_stash_of;
  std::vector<Lifetime> stashes;
  for (size_t i = 0; i < calls.size(); ++i) {
    const ProgramCall& call = calls[i];
    const auto [entry, is_new] = first_stash_of.emplace(Visit{call.graph, call.micro_batch}, stashes.size());
    if (is_new) stashes.resize(stashes.size() + call.stashes.size(), {0, calls.size(), calls.size()});
    for (size_t stash = 0; stash < call.stashes.size(); ++stash) {
      if (!needs_stash(call.work, static_cast<Stash>(stash), pauses.at(call.graph))) continue;
      Lifetime& lifetime = stashes[entry->second + stash];
      lifetime = {graphs.at(call.graph).stash_bytes[stash], std::min(lifetime.first, i), call.leads_pair ? i + 1 : i};
    }
  }
  // Up to a fiftieth of the arena is not worth a long search.
  const size_t wanted =
      effort == ArenaEffort::quick ? SIZE_MAX : std::max(most_live_at_once(stashes), live + (start + live) / 50);
  const Placement placement = tighten(stashes, place_lifetimes(stashes), wanted);
  for (ProgramCall& call : calls) {
    const size_t first = first_stash_of.at({call.graph, call.micro_batch});
    for (size_t stash = 0; stash < call.stashes.size(); ++stash)
      call.stashes[stash] = start + placement.offsets[first + stash];
  }
  return start + placement.total_bytes;
}

}  // namespace

bool Instruction::is_kernel() const {
  return as<Collective>() == nullptr && as<MessageOp>() == nullptr && as<StageSum>() == nullptr &&
         as<Await>() == nullptr && as<HostCopy>() == nullptr;
}

const Endpoint& ProgramCall::endpoint_of(const Instruction& message) const {
  return endpoints.at(message.as<MessageOp>()->message);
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

Program compile_program(const Module& module, int rank, ArenaEffort effort) {
  Program program{
      .mesh = module.mesh(), .rank = rank, .pipeline_rank = module.pipeline_rank(), .prelude = module.prelude};
  size_t buffer_bytes = 0, host_buffer_bytes = 0;
  const auto place_buffers = [&](size_t& device_end, const auto& takes) {
    for (int number = -1; const auto& [name, buffer] : module.buffers()) {
      ++number;
      if (!takes(buffer.kind)) continue;
      size_t& end = buffer.on_host ? host_buffer_bytes : device_end;
      Operand part{buffer.type, local_box(module.mesh(), buffer.sharding, buffer.type.shape, rank), end};
      part.on_host = buffer.on_host;
      part.buffer = number;
      program.buffers[name] = part;
      end += aligned_size(part.bytes());
    }
  };
  place_buffers(buffer_bytes,
                [](BufferKind kind) { return kind != BufferKind::gradient && kind != BufferKind::generation; });
  size_t generation_bytes = buffer_bytes;
  place_buffers(generation_bytes, [](BufferKind kind) { return kind == BufferKind::generation; });
  place_buffers(buffer_bytes, [](BufferKind kind) { return kind == BufferKind::gradient; });
  const auto start_of = [&](const std::string& graph) {
    return generates(module, graph) ? generation_bytes : buffer_bytes;
  };

  std::map<std::string, Pauses> pauses = find_pauses(module);
  std::map<std::string, size_t> accumulators;
  std::map<std::string, GraphMemory> graphs;
  for (const auto& [name, graph] : module.graphs()) {
    const size_t start = start_of(name);
    LoweredGraph lowered = lower_graph(module, graph, pauses[name], program, start, host_buffer_bytes, accumulators);
    program.host_bytes = std::max(program.host_bytes, host_buffer_bytes + lowered.host_bytes);
    program.graphs[name] = std::move(lowered.instructions);
    const GraphMemory& memory = graphs[name] = lowered.memory;
    program.arena_bytes = std::max(program.arena_bytes, start + memory.temporary_bytes);
    program.live_bytes = std::max(program.live_bytes, start + std::ranges::max(memory.most_live));
    program.saved_bytes = std::max(program.saved_bytes, memory.left_live[static_cast<size_t>(Phase::forward)]);
  }
  program.accumulators = accumulators.size();

  for (const auto& [name, calls] : module.sequences()) {
    std::vector<ProgramCall>& placed = program.sequences[name];
    for (const Call& call : calls) placed.push_back(select_instructions(call, program.graphs.at(call.graph)));
    const size_t live = most_live_in(placed, graphs), start = calls.empty() ? 0 : start_of(calls[0].graph);
    program.arena_bytes = std::max(program.arena_bytes, place_stashes(placed, graphs, pauses, start, live, effort));
    program.live_bytes = std::max(program.live_bytes, start + live);
    if (module.options().overlap != Overlap::off) placed = start_reductions_early(take_turns(placed, program), program);
  }
  return program;
}

std::vector<Program> first_programs(const Pipeline& pipeline, size_t threads, ArenaEffort effort) {
  std::vector<Program> programs(pipeline.modules.size());
  parallel_for(programs.size(), threads,
               [&](size_t rank) { programs[rank] = compile_program(pipeline.modules[rank], 0, effort); });
  return programs;
}

}  // namespace weft
