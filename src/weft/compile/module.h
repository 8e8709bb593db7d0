#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "weft/compile/passes/precision.h"
#include "weft/compile/pipeline/schedule.h"
#include "weft/models/builder.h"
#include "weft/sharding/sharded_graph.h"

namespace weft {

/// A `gradient` buffer is spent once it is read: a graph that only reads it may overwrite it. Those of `generation` lie
/// where a step has its gradients and activations, and so last only while no other graphs run than those that use them.
enum class BufferKind : uint8_t { weight, gradient, optimizer, generation, other };

/// A tensor that lasts from one run of a graph to the next.
struct Buffer {
  TensorType type;
  Sharding sharding;
  BufferKind kind = BufferKind::other;
  /// An earlier rank of the pipeline holds the same values.
  bool is_copy = false;
  /// Whether a checkpoint holds it. A weight's master is saved under the weight's name.
  bool is_saved = false;
  /// Only if that is wider than its own type.
  std::optional<DType> used_as;
  /// Whether it lies in the host's memory, apart from the device's. See passes/offload.h.
  bool on_host = false;
};

/// How a message travels in one call.
struct Endpoint {
  int p2p_buffer = 0;
  /// Numbers a sequence's messages from 1, in an order in which they can be sent.
  uint32_t tag = 0;
  /// The other end's rank in the pipeline.
  int peer = 0;
};

/// One run of a graph, or of one pass of it, within a sequence.
struct Call {
  std::string graph;
  Work work = Work::forward;
  int micro_batch = 0;
  /// What the names of the graph's data inputs start with, or "" if it has none.
  std::string samples;
  /// By message.
  std::map<int, Endpoint> endpoints;
  /// Whether it takes turns with the next call. See overlap/pairs.h.
  bool leads_pair = false;
};

/// How far to go in hiding transfers behind work. Chunks cost time of their own, which only a network pays back.
enum class Overlap : uint8_t { off, reordered, chunked };

/// Is shown each graph after each pass, by their names.
using PassObserver = std::function<void(std::string_view pass, const std::string& graph, const ShardedGraph& result)>;

struct ModuleOptions {
  Overlap overlap = Overlap::off;
  double link_byte_cost = 0;
  Precision precision = Precision::fp32;
  PassObserver after_pass;
  /// As in LayoutOptions.
  bool exact = false;
};

/// What all ranks of one mesh run: named graphs ("graphs") that share named buffers, and sequences of calls to them.
/// Shapes are global, and collectives explicit.
class Module {
 public:
  explicit Module(Mesh mesh = {}, int pipeline_rank = 0, ModuleOptions options = {})
      : mesh_(std::move(mesh)), pipeline_rank_(pipeline_rank), options_(std::move(options)) {}

  /// Graphs use it in the buffer's type, even if it is `held_as` a narrower one.
  void declare(const std::string& name, Buffer buffer, std::optional<DType> held_as = {});
  /// Whole, and with no state of an optimizer.
  void declare_frozen(std::span<const Parameter> weights);
  /// Takes a graph whose reshards are explicit. An input or output that is not yet declared gets a buffer that is
  /// split as the value is. That of an output is partial only if it accumulates. Runs the lowering_passes on it.
  void add_graph(const std::string& name, const ShardedGraph& sharded);
  void add_sequence(std::string_view name, std::vector<Call> calls) {
    sequences_[std::string(name)] = std::move(calls);
  }

  /// Sequences that run before each step, and at most how often. Only predictions read it.
  std::map<std::string, int64_t> prelude;

  int pipeline_rank() const { return pipeline_rank_; }
  const ModuleOptions& options() const { return options_; }
  const std::map<std::string, std::vector<Call>>& sequences() const { return sequences_; }
  const std::map<std::string, DType>& narrowed() const { return narrowed_; }
  DType used_type(const std::string& buffer) const {
    return buffers_.at(buffer).used_as.value_or(buffers_.at(buffer).type.dtype);
  }
  const Mesh& mesh() const { return mesh_; }
  const std::map<std::string, Buffer>& buffers() const { return buffers_; }
  const std::map<std::string, ShardedGraph>& graphs() const { return graphs_; }

 private:
  Mesh mesh_;
  int pipeline_rank_;
  ModuleOptions options_;
  std::map<std::string, std::vector<Call>> sequences_;
  std::map<std::string, Buffer> buffers_;
  std::map<std::string, DType> narrowed_;
  std::map<std::string, ShardedGraph> graphs_;
};

struct LoweringPass {
  std::string_view name;
  ShardedGraph (*run)(ShardedGraph graph, const Module& module);
};

/// In their order. They take a graph with explicit reshards to one that every rank can turn into instructions.
std::span<const LoweringPass> lowering_passes();

/// What a whole job runs: a module for each rank of the pipeline, each on a mesh of its own.
struct Pipeline {
  std::vector<Module> modules;
  /// Each place in the mesh has its own set of these.
  std::vector<size_t> p2p_buffer_bytes;

  int mesh_size() const { return static_cast<int>(modules.front().mesh().size()); }
};

}  // namespace weft
