#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/compile/program/program.h"
#include "weft/device/device.h"
#include "weft/runtime/host_counts.h"
#include "weft/runtime/p2p_buffers.h"
#include "weft/runtime/rank_status.h"
#include "weft/runtime/trace.h"
#include "weft/runtime/transfers.h"

namespace weft {

/// Peers on a CPU read an arena in place, unless sharing it would cost the kernels their huge pages.
DeviceMemory allocate_arena(size_t bytes, Device& device, Communicator& communicator);

/// The scratch memory that a program's kernels need beside its arena: the device's, or else the host's.
size_t workspace_bytes(const Program& program, Device& device, bool on_host = false);

/// Runs one rank's Program. All memory is taken, and all kernels and transfers are prepared, on construction.
class Executor {
 public:
  /// All arguments must outlive the executor. A program with a host's arena needs a `host` for the kernels there.
  Executor(const Program& program, Device& device, Communicator& communicator, Device* host = nullptr);

  /// Runs a whole graph that is in no sequence.
  void run(std::string_view graph);
  void run(const ProgramCall& call);
  /// From here on, the first result that goes into each accumulator replaces its content. That holds at the start too.
  void begin_accumulation();

  /// Puts the times of the next instructions there, until it is full.
  void time_instructions(std::span<InstructionTime> times) { times_ = times; }

  static double clock_s();
  /// How long transfers, and waiting for other ranks, have held this one up so far.
  double held_up_s() const { return held_up_s_; }

  const Device& device() const { return device_; }
  const Program& program() const { return program_; }
  std::span<const ProgramCall> sequence(std::string_view name) const;
  /// The arena and the kernels' workspace.
  size_t memory_bytes() const { return memory_bytes_; }
  /// The P2P buffers, and roughly what the routes need.
  size_t transfer_bytes() const;
  /// So far, by the routes and by the device's own links.
  uint64_t sent_bytes() const;

  /// This rank's part of a buffer.
  const Operand& buffer(const std::string& name) const;
  /// `at` counts bytes from the start of this rank's part.
  void write(const Operand& buffer, std::span<const std::byte> bytes, size_t at = 0);
  /// Another thread may read a buffer while graphs run that do not write it.
  void read(const Operand& buffer, std::span<std::byte> bytes, size_t at = 0);
  float read_scalar(const Operand& buffer);

  /// Fills the arena and the workspace with NaN, so that reading what was never written shows.
  void poison();
  /// From now on, each instruction is entered there, and each read and write counts as a move.
  void report_to(RankStatus& status) { status_ = &status; }

 private:
  struct Compute {
    std::vector<size_t> accumulators;
    /// Bit i of the index says whether accumulator i already holds something to add to.
    std::vector<Kernel> variants;
    std::byte* workspace = nullptr;
  };
  struct Awaited {
    std::function<void()> wait;
  };
  struct Mail {
    const Instruction* instruction;
    std::byte* data;
    size_t bytes;
    bool sends;
  };
  struct Rounds {
    std::function<void()> run;
  };
  using Task = std::variant<Compute, Transfer, Awaited, Mail, Rounds>;
  struct Action {
    Task task;
    /// They start to copy those of its results that the host will need.
    std::vector<std::function<void()>> fetches;
  };

  void bind(std::string_view graph, const Stashes& stashes, const std::string& samples);
  AddressOf addresses(const Stashes& stashes) const;
  std::vector<Action> prepare(std::span<const Instruction> instructions, const Stashes& stashes, const Operand* roles);
  Task prepare(const Instruction& instruction, const Stashes& stashes, const Operand* roles, const ReadCounts& counts);
  Rounds prepare_rounds(const Instruction& loop, const Stashes& stashes, ReadCounts loads);
  void perform(const Action& action, const ProgramCall* call);
  void perform(std::string_view graph, std::span<const Action> actions, const ProgramCall* call);
  void transfer(const Task& task, const ProgramCall* call);
  void launch(const Compute& compute);
  std::byte* arena(bool on_host) const { return (on_host ? host_memory_ : memory_).get(); }
  std::byte* address(const Operand& buffer, size_t at, size_t bytes) const;

  const Program& program_;
  Device& device_;
  Device* host_;
  Communicator& communicator_;
  RankStatus* status_ = nullptr;
  std::unique_ptr<P2pBuffers> p2p_buffers_;
  size_t memory_bytes_;
  HostCounts counts_{device_};
  /// Each is an arena, then a workspace. The device's goes first, which waits for all copies.
  DeviceMemory host_memory_, memory_;
  /// By graph and stashes.
  std::map<std::pair<std::string_view, Stashes>, std::vector<Action>> actions_;
  std::vector<bool> accumulating_;
  std::span<InstructionTime> times_;
  double held_up_s_ = 0;
};

}  // namespace weft
