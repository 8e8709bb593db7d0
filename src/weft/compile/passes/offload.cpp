#include "weft/compile/passes/offload.h"

#include <algorithm>
#include <deque>

#include "weft/compile/pipeline/stage_ops.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// In each direction. With fewer, the update of a norm's weight would be all that hides the next matrix's copy.
constexpr size_t overlapped_copies = 4;

bool needs_device(const Graph& graph, const Node& node) {
  return node.as<Collective>() != nullptr || node.as<StageSum>() != nullptr ||
         node.op->flops(graph.types(node.inputs)) > 0;
}

class Offloader {
 public:
  Offloader(const ShardedGraph& source, const Module& module)
      : source_(source),
        graph_(source.graph),
        module_(module),
        most_in_flight_(module.options().overlap == Overlap::off ? 0 : overlapped_copies),
        values_(graph_.values().size()) {
    for (const ValueId id : graph_.inputs()) values_[id].is_of_host = lies_on_host(graph_.value(id).name);
    for (const Node& node : graph_.nodes()) assign(node);
    for (const Output& output : graph_.outputs()) {
      Whereabouts& value = values_[output.value];
      if (value.is_of_host != lies_on_host(output.name)) value.crosses = value.is_stored_across = true;
    }
  }

  ShardedGraph run() && {
    for (const ValueId id : graph_.inputs()) {
      const Value& value = graph_.value(id);
      values_[id].made = like(id, result_.graph.input(value.name, value.type, value.dim_names));
    }
    for (const Node& node : graph_.nodes()) {
      values_[node.outputs[0]].is_of_host ? run_on_host(node) : put_off_.push_back(&node);
      while (!put_off_.empty() && can_run(*put_off_.front())) run_next_on_device();
    }
    while (!put_off_.empty()) run_next_on_device();
    for (const ValueId id : uploads_) arrived(id);
    for (const Output& output : graph_.outputs())
      result_.graph.output(output, in_memory(output.value, lies_on_host(output.name)));
    return std::move(result_);
  }

 private:
  struct Whereabouts {
    /// Where it is made, and whether the other side needs it too: for a node, or for a buffer.
    bool is_of_host = false, crosses = false, is_stored_across = false;
    /// In the result.
    std::optional<Tensor> made, started, arrived;
  };

  bool lies_on_host(const std::string& buffer) const { return module_.buffers().at(buffer).on_host; }

  void assign(const Node& node) {
    const auto is_only_on_host = [&](ValueId id) { return values_[id].is_of_host && !values_[id].crosses; };
    const bool on_host = std::ranges::any_of(node.inputs, is_only_on_host) && !needs_device(graph_, node);
    for (const ValueId id : node.inputs) {
      if (values_[id].is_of_host == on_host || std::exchange(values_[id].crosses, true)) continue;
      if (on_host) downloads_.push_back(id);
    }
    for (const ValueId id : node.outputs) values_[id].is_of_host = on_host;
  }

  Tensor like(ValueId id, Tensor tensor) {
    result_.graph.set_dtype(tensor.id, graph_.value(id).type.dtype);
    return result_.set(tensor, source_.shardings[id]);
  }

  Tensor started(ValueId id) {
    Whereabouts& value = values_[id];
    if (!value.started) value.started = like(id, apply_op(HostCopy(!value.is_of_host), {value.made.value()})[0]);
    return *value.started;
  }

  Tensor arrived(ValueId id) {
    if (!values_[id].arrived) values_[id].arrived = like(id, apply_op(Await(), {started(id)})[0]);
    return values_[id].arrived.value();
  }

  Tensor in_memory(ValueId id, bool of_host) {
    return values_[id].is_of_host == of_host ? values_[id].made.value() : arrived(id);
  }

  void emit(const Node& node, bool on_host) {
    result_.graph.enter(node.place);
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(in_memory(id, on_host));
    const std::vector<Tensor> results = result_.graph.add(node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) values_[node.outputs[i]].made = like(node.outputs[i], results[i]);
  }

  bool can_run(const Node& node) const {
    return std::ranges::all_of(node.inputs, [&](ValueId id) { return !values_[id].is_of_host || values_[id].arrived; });
  }

  void run_next_on_device() {
    const Node& node = *put_off_.front();
    put_off_.pop_front();
    emit(node, false);
    // The device has no room for more than one tensor of the initial state at a time.
    for (const ValueId id : node.outputs) {
      if (values_[id].is_stored_across) arrived(id);
    }
  }

  void run_on_host(const Node& node) {
    for (const ValueId id : node.inputs) {
      while (!values_[id].made) run_next_on_device();
    }
    result_.graph.enter(node.place);
    while (!downloads_.empty() && values_[downloads_.front()].arrived) downloads_.pop_front();
    for (size_t i = 0; i < std::min(downloads_.size(), most_in_flight_) && values_[downloads_[i]].made; ++i)
      started(downloads_[i]);
    emit(node, true);
    for (const ValueId id : node.outputs) {
      if (values_[id].crosses) started(uploads_.emplace_back(id));
    }
    for (; uploads_.size() > most_in_flight_; uploads_.pop_front()) arrived(uploads_.front());
  }

  const ShardedGraph& source_;
  const Graph& graph_;
  const Module& module_;
  size_t most_in_flight_;
  std::vector<Whereabouts> values_;
  /// Those that the host's nodes have yet to read, in that order; and those that have started.
  std::deque<ValueId> downloads_, uploads_;
  /// The device's nodes, from the first that reads an upload which is still under way.
  std::deque<const Node*> put_off_;
  ShardedGraph result_;
};

}  // namespace

ShardedGraph with_host_copies(ShardedGraph sharded, const Module& module) {
  const Graph& graph = sharded.graph;
  const auto on_host = [&](const std::string& buffer) { return module.buffers().at(buffer).on_host; };
  const bool touches_host =
      std::ranges::any_of(graph.outputs(), on_host, &Output::name) ||
      std::ranges::any_of(graph.inputs(), [&](ValueId id) { return on_host(graph.value(id).name); });
  return touches_host ? Offloader(sharded, module).run() : std::move(sharded);
}

std::vector<bool> values_on_host(const Graph& graph, const Module& module) {
  std::vector<bool> on_host(graph.values().size());
  for (const ValueId id : graph.inputs()) on_host[id] = module.buffers().at(graph.value(id).name).on_host;
  for (const Node& node : graph.nodes()) {
    if (node.inputs.empty()) continue;
    const bool crosses = node.as<HostCopy>() != nullptr;
    for (const ValueId id : node.outputs) on_host[id] = on_host[node.inputs[0]] != crosses;
  }
  return on_host;
}

}  // namespace weft
