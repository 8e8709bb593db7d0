#include "weft/graph/autodiff.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {
namespace {

struct Dependence {
  bool on_sources = false;
  bool on_others = false;
};

std::vector<Dependence> find_dependence(const Graph& graph, std::span<const Tensor> sources) {
  std::vector<Dependence> dependence(graph.values().size());
  for (const ValueId id : graph.inputs()) dependence[id].on_others = true;
  for (const Tensor& source : sources) {
    if (graph.value(source.id).producer != no_node) fail("only inputs of a graph can be differentiated for");
    dependence[source.id] = {.on_sources = true};
  }
  for (const Node& node : graph.nodes()) {
    Dependence joint;
    for (const ValueId id : node.inputs) {
      joint.on_sources |= dependence[id].on_sources;
      joint.on_others |= dependence[id].on_others;
    }
    for (const ValueId id : node.outputs) {
      dependence[id] = {joint.on_sources && graph.value(id).type.dtype != DType::i32, joint.on_others};
    }
  }
  return dependence;
}

class ReverseSweep final : public Backward {
 public:
  ReverseSweep(Graph& graph, std::span<const Tensor> sources, AddTensors add)
      : graph_(graph), sources_(sources), add_(add), dependence_(find_dependence(graph, sources)) {
    terms_.resize(dependence_.size());
  }

  Gradients run(const std::vector<Tensor>& results, Tensor seed) {
    const Place outside = graph_.place();
    NodeId last = no_node;
    for (const Tensor& result : results) {
      record(result.id, seed);
      last = std::max(last, graph_.value(result.id).producer);
    }
    for (NodeId index = last; index >= 0; --index) visit(graph_.nodes()[index]);
    graph_.enter(outside);
    for (const Tensor& source : sources_) gradients_.terms.push_back(terms_[source.id]);
    return std::move(gradients_);
  }

  Tensor input(size_t index) const override { return graph_.tensor(node_.inputs[index]); }
  std::vector<Tensor> inputs() const override { return graph_.tensors(node_.inputs); }
  Tensor result(size_t index) const override { return graph_.tensor(node_.outputs[index]); }
  bool has_gradient(size_t result) const override { return !terms_[node_.outputs[result]].empty(); }
  Tensor gradient(size_t result) override {
    if (!has_gradient(result)) fail("{}: reads a gradient of result {}, which has none", node_.op->name(), result);
    is_read_[result] = true;
    return terms_[node_.outputs[result]].front();
  }
  void give_none(size_t input) override { is_given_[input] = true; }
  void offer_result(Tensor copy, size_t result) override { gradients_.side_results[node_.outputs[result]] = copy.id; }

  bool needs(size_t input) const override { return dependence_[node_.inputs[input]].on_sources; }

  void give(size_t input, const std::function<Tensor()>& make) override {
    is_given_[input] = true;
    if (!needs(input)) return;
    const ValueId id = node_.inputs[input];
    const Place before = graph_.place();
    enter_phase_of(id);
    record(id, make());
    graph_.enter(before);
  }

 private:
  void visit(const Node& node) {
    const auto matters = [&](ValueId id) { return !terms_[id].empty() && dependence_[id].on_sources; };
    if (std::ranges::none_of(node.outputs, matters)) return;
    node_ = node;  // a copy, because adding nodes moves the original
    is_read_.assign(node_.outputs.size(), false);
    is_given_.assign(node_.inputs.size(), false);
    enter_phase_of(node_.outputs[0]);
    node_.op->differentiate(*this);
    for (size_t i = 0; i < is_given_.size(); ++i) {
      if (needs(i) && !is_given_[i]) fail("{}: gives no gradient to input {}, which needs one", node_.op->name(), i);
    }
    for (size_t i = 0; i < is_read_.size(); ++i) {
      if (has_gradient(i) && !is_read_[i]) fail("{}: drops the gradient of result {}", node_.op->name(), i);
    }
  }

  void enter_phase_of(ValueId id) {
    graph_.enter(node_.place.during(dependence_[id].on_others ? Phase::input_gradient : Phase::weight_gradient));
  }

  /// Terms of a computed value are added at once, next to the op that made the newest, which lets the two fuse.
  void record(ValueId id, Tensor term) {
    const Value value = graph_.value(id);
    if (term.type() != value.type) {
      fail("a gradient of type {} was given for a value of type {}", to_string(term.type()), to_string(value.type));
    }
    gradients_.primal_of.emplace(term.id, id);
    if (terms_[id].empty() || value.producer == no_node) {
      terms_[id].push_back(term);
      return;
    }
    terms_[id].front() = add_(terms_[id].front(), term);
    gradients_.primal_of.emplace(terms_[id].front().id, id);
  }

  Graph& graph_;
  std::span<const Tensor> sources_;
  AddTensors add_;
  std::vector<Dependence> dependence_;
  std::vector<std::vector<Tensor>> terms_;
  Gradients gradients_;
  Node node_;
  /// For its results, and for its inputs.
  std::vector<bool> is_read_, is_given_;
};

}  // namespace

std::vector<Tensor> Backward::inputs_and_gradient() {
  std::vector<Tensor> tensors = inputs();
  tensors.push_back(gradient());
  return tensors;
}

Gradients differentiate(const std::vector<Tensor>& results, Tensor seed, std::span<const Tensor> sources,
                        AddTensors add) {
  return ReverseSweep(*seed.graph, sources, add).run(results, seed);
}

}  // namespace weft
