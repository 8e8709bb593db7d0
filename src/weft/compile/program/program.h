// A Program is all that one rank does, as plain data: instructions with local shapes and offsets into one arena.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/compile/module.h"
#include "weft/compile/program/stash.h"

namespace weft {

/// This rank's part of a tensor, and where it lies in the arena.
struct Operand {
  TensorType global;
  Box box;
  size_t offset = 0;
  /// The stash of the call's micro-batch that the offset counts from, if any.
  std::optional<Stash> stash;
  /// Numbers the buffer that it lies in, if any.
  std::optional<int> buffer;
  /// Whether the offset counts from the start of the host's arena.
  bool on_host = false;
  /// For slots of tokens and the rows made of them: the share of the room that even routing fills.
  std::optional<float> filled;

  size_t offset_in(const Stashes& stashes) const { return offset + (stash ? stashes[*stash] : 0); }
  size_t bytes() const { return global.bytes_of(box.shape); }
};

/// A tensor that is added to a result as it is written.
struct AccumInput {
  Operand operand;
  /// Numbers the accumulators. The first write to one in a step leaves the accumulation input out, which spares
  /// clearing it.
  std::optional<size_t> accumulator;
};

struct Instruction {
  std::shared_ptr<const Op> op;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<std::optional<AccumInput>> accum_inputs;  // one for each output
  Place place;
  /// A collective that has one only starts, and the graph's later Await with the same one waits for it.
  std::optional<int> handle;
  /// A collective that has them moves only these of its [batch, seq] rows.
  std::optional<Box> rows;
  /// What a FurtherRounds repeats.
  std::vector<Instruction> body;

  /// Otherwise it is a transfer: a Collective, a HostCopy or one of stage_ops.h.
  bool is_kernel() const;
  /// Whether the host's CPU runs this kernel in the device's place.
  bool runs_on_host() const { return !outputs.empty() && outputs[0].on_host && is_kernel(); }
  template <typename OpType>
  const OpType* as() const {
    return dynamic_cast<const OpType*>(op.get());
  }
};

struct ProgramCall : Call {
  /// The graph's instructions that do this call's work.
  size_t begin = 0;
  size_t end = 0;
  /// Where the micro-batch keeps what it needs from one of its calls to the next, while others run in between.
  Stashes stashes{};

  /// The same call, with only some of the instructions.
  ProgramCall part(size_t from, size_t to) const { return {*this, from, to, stashes}; }
  const Endpoint& endpoint_of(const Instruction& message) const;
};

/// The arena holds the buffers, and then the values of whichever graph is running, or the stashes.
struct Program {
  Mesh mesh;
  /// The place in the mesh.
  int rank = 0;
  int pipeline_rank = 0;
  std::map<std::string, Operand> buffers;
  std::map<std::string, std::vector<Instruction>, std::less<>> graphs;
  std::map<std::string, std::vector<ProgramCall>, std::less<>> sequences;
  /// As in Module.
  std::map<std::string, int64_t> prelude;
  size_t accumulators = 0;
  size_t arena_bytes = 0;
  /// The most that is in use at once. The arena is larger by what is lost to gaps.
  size_t live_bytes = 0;
  /// The most that one forward call leaves for the backward pass.
  size_t saved_bytes = 0;
  /// A second arena, in the host's memory: the offloaded buffers, and then the values that the host works on.
  size_t host_bytes = 0;

  /// A job's ranks are one mesh after another along the pipeline.
  int job_rank() const { return pipeline_rank * static_cast<int>(mesh.size()) + rank; }
  /// The job's ranks that run this collective together. None for other instructions.
  std::vector<int> group_of(const Instruction& instruction) const;
  std::span<const Instruction> instructions_of(const ProgramCall& call) const {
    return std::span(graphs.at(call.graph)).subspan(call.begin, call.end - call.begin);
  }
};

/// `quick` leaves out the long search for the last few percent of the arena, and so may need that much more.
enum class ArenaEffort : uint8_t { tight, quick };

/// Pure: it needs no weights and no device. `rank` is the place in the mesh.
Program compile_program(const Module& module, int rank, ArenaEffort effort = ArenaEffort::tight);
/// For each rank of the pipeline, that of the first in its mesh, which has a largest part of everything.
std::vector<Program> first_programs(const Pipeline& pipeline, size_t threads = 1,
                                    ArenaEffort effort = ArenaEffort::tight);

}  // namespace weft
