#include "weft/compile/passes/stages.h"

#include <algorithm>
#include <map>

#include "weft/compile/pipeline/stage_ops.h"
#include "weft/graph/print.h"
#include "weft/sharding/axes.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

class StageSplitter {
 public:
  StageSplitter(const ShardedGraph& whole, const Mesh& mesh, const StagePartition& partition,
                const std::set<std::string>& weights)
      : whole_(whole),
        graph_(whole.graph),
        mesh_(mesh),
        weights_(weights),
        runs_on_(graph_.nodes().size()),
        last_stage_(static_cast<int>(partition.layers.size()) - 1) {
    for (const Node& node : graph_.nodes()) {
      phases_.push_back(is_quick_weight_gradient(node) ? Phase::input_gradient : node.place.phase);
      const bool repeatable = std::ranges::all_of(node.inputs, [&](ValueId id) { return depends_on_data_alone(id); });
      stages_.push_back(repeatable ? any_stage : partition.stage_of_scope.at(node.place.scope));
    }
    for (const Output& output : graph_.outputs()) runs_on_[graph_.value(output.value).producer] = {stage_of(output)};
    for (NodeId index = static_cast<NodeId>(graph_.nodes().size()); index-- > 0;) visit_inputs(index);
    nodes_of_stage_.resize(partition.layers.size());
    for (NodeId index = 0; index < graph_.nodes().size(); ++index) {
      for (const int stage : runs_on_[index]) nodes_of_stage_[stage].push_back(index);
    }
  }

  ShardedGraph extract(int stage, bool defers_weights) {
    ShardedGraph part;
    part_ = &part;
    copies_.assign(graph_.values().size(), {});
    for (const ValueId id : graph_.inputs()) {
      if (!weights_.contains(graph_.value(id).name)) copy_of(id);
    }
    const auto pass = [&](Phase first, Phase last) {
      if (first != Phase::weight_gradient) receive(stage, first);
      for (const NodeId index : nodes_of_stage_[stage]) {
        if (phases_[index] >= first && phases_[index] <= last) copy_node(index);
      }
    };
    pass(Phase::forward, Phase::forward);
    pass(Phase::input_gradient, defers_weights ? Phase::input_gradient : Phase::weight_gradient);
    if (defers_weights) pass(Phase::weight_gradient, Phase::weight_gradient);
    for (const Output& output : graph_.outputs()) {
      if (stage_of(output) == stage) part.graph.output(output.name, copies_[output.value], output.accumulates);
    }
    verify_shardings(part, mesh_);
    return part;
  }

  const std::vector<Message>& messages() const { return messages_; }

 private:
  static constexpr int any_stage = -1;

  /// The last stage makes a metric of the data alone.
  int stage_of(const Output& output) const {
    const int stage = stages_[graph_.value(output.value).producer];
    return stage == any_stage ? last_stage_ : stage;
  }

  /// Putting off the gradient of a norm's weight or a bias would gain no time, and keep its large inputs.
  bool is_quick_weight_gradient(const Node& node) const {
    const auto is_put_off = [&](ValueId id) {
      const NodeId producer = graph_.value(id).producer;
      return producer != no_node && phases_[producer] == Phase::weight_gradient;
    };
    return node.place.phase == Phase::weight_gradient && node.as<Reshard>() == nullptr &&
           node.op->flops(graph_.types(node.inputs)) == 0 && std::ranges::none_of(node.inputs, is_put_off);
  }

  bool depends_on_data_alone(ValueId id) const {
    const Value& value = graph_.value(id);
    return value.producer == no_node ? !weights_.contains(value.name) : stages_[value.producer] == any_stage;
  }

  /// A node's readers have all been visited, so its phase and its stages are settled.
  void visit_inputs(NodeId index) {
    if (stages_[index] != any_stage) runs_on_[index] = {stages_[index]};
    for (const ValueId id : graph_.nodes()[index].inputs) {
      const NodeId producer = graph_.value(id).producer;
      if (producer == no_node) continue;
      // A reshard that both gradients share must not be put off with the weight's.
      phases_[producer] = std::min(phases_[producer], phases_[index]);
      if (stages_[producer] == any_stage) {
        runs_on_[producer].insert(runs_on_[index].begin(), runs_on_[index].end());
      } else if (stages_[producer] != stages_[index] && !message_of_.contains({id, stages_[index]})) {
        phases_[producer] = std::min(phases_[producer], Phase::input_gradient);
        const TensorType& type = graph_.value(id).type;
        message_of_[{id, stages_[index]}] = static_cast<int>(messages_.size());
        messages_.push_back({stages_[producer], stages_[index], phases_[producer] != Phase::forward,
                             static_cast<size_t>(local_box(mesh_, scattered(id), type.shape, 0).size())});
      }
    }
  }

  Sharding scattered(ValueId id) const {
    Sharding sharding = whole_.shardings[id];
    const Shape part = local_box(mesh_, sharding, graph_.value(id).type.shape, 0).shape;
    const Axes copies = replicated_axes(mesh_, sharding);
    if (!part.empty()) append(sharding.dims[std::ranges::max_element(part) - part.begin()], copies);
    return sharding;
  }

  Tensor add(std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs, const Sharding& sharding) {
    return part_->set(part_->graph.add(std::move(op), inputs)[0], sharding);
  }

  Tensor reshard(Tensor value, const Sharding& to, const std::string& cause) {
    if (part_->of(value) == to) return value;
    return add(std::make_shared<Reshard>(part_->of(value), to, cause), {value}, to);
  }

  void receive(int stage, Phase phase) {
    for (const auto& [key, index] : message_of_) {
      const Message& message = messages_[index];
      if (message.to_stage != stage || message.is_gradient != (phase != Phase::forward)) continue;
      const ValueId id = key.first;
      const std::string cause = describe(graph_, id) + ", from another stage";
      part_->graph.enter({"", phase});
      const Tensor slice = add(std::make_shared<Receive>(index, cause, graph_.value(id).type), {}, scattered(id));
      copies_[id] = reshard(slice, whole_.shardings[id], cause);
    }
  }

  void send(ValueId id) {
    for (auto entry = message_of_.lower_bound({id, 0}); entry != message_of_.end() && entry->first.first == id;
         ++entry) {
      const std::string cause = describe(graph_, id) + ", for another stage";
      add(std::make_shared<Send>(entry->second, cause), {reshard(copies_[id], scattered(id), cause)},
          Sharding::replicated(1));
    }
  }

  /// Inputs are declared when they are first read.
  Tensor copy_of(ValueId id) {
    if (copies_[id].graph != nullptr) return copies_[id];
    const Value& value = graph_.value(id);
    return copies_[id] = part_->set(part_->graph.input(value.name, value.type, value.dim_names), whole_.shardings[id]);
  }

  void copy_node(NodeId index) {
    const Node& node = graph_.nodes()[index];
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(copy_of(id));
    part_->graph.enter(node.place.during(phases_[index]));
    const std::vector<Tensor> results = part_->graph.add(node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      copies_[node.outputs[i]] = part_->set(results[i], whole_.shardings[node.outputs[i]]);
    }
    for (const ValueId id : node.outputs) send(id);
  }

  const ShardedGraph& whole_;
  const Graph& graph_;
  const Mesh& mesh_;
  const std::set<std::string>& weights_;
  // For each node.
  std::vector<Phase> phases_;
  std::vector<int> stages_;
  std::vector<std::set<int>> runs_on_;

  int last_stage_;
  std::vector<std::vector<NodeId>> nodes_of_stage_;
  std::vector<Message> messages_;
  /// By the value and the stage that reads it.
  std::map<std::pair<ValueId, int>, int> message_of_;

  // The stage that is being extracted.
  ShardedGraph* part_ = nullptr;
  std::vector<Tensor> copies_;
};

}  // namespace

Stages split_into_stages(const ShardedGraph& whole, const Mesh& mesh, const StagePartition& partition,
                         const std::set<std::string>& weights, const std::vector<bool>& defers_weights) {
  StageSplitter splitter(whole, mesh, partition, weights);
  Stages stages{.messages = splitter.messages()};
  for (int stage = 0; stage < partition.layers.size(); ++stage) {
    stages.graphs.push_back(splitter.extract(stage, defers_weights[stage]));
  }
  return stages;
}

}  // namespace weft
