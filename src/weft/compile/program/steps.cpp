#include "weft/compile/program/steps.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/compile/passes/offload.h"
#include "weft/compile/passes/per_rank_op.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/fill.h"
#include "weft/ops/slice.h"
#include "weft/sharding/manual.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

class StepMaker {
 public:
  StepMaker(const ShardedGraph& sharded, const Mesh& mesh, int rank, bool fuses_sums)
      : graph_(sharded.graph), uses_(graph_.values().size()), made_by_(uses_.size(), -1), last_read_(uses_.size(), -1) {
    for (const Node& node : graph_.nodes()) {
      for (const ValueId id : node.inputs) ++uses_[id];
    }
    is_output_.resize(uses_.size());
    steps_.reserve(graph_.nodes().size());
    for (const Output& output : graph_.outputs()) {
      ++uses_[output.value];
      is_output_[output.value] = true;
    }
    for (const ValueId id : graph_.inputs()) input_named_[graph_.value(id).name] = id;
    for (const Node& node : graph_.nodes()) {
      if (node.as<Add>() == nullptr || !fuses_sums || !fuse_sum(node)) append(localize(node, mesh, rank));
      if (node.as<Await>() != nullptr) issue_handle(steps_.back());
    }
  }

  std::vector<Step> finish() {
    find_last_reads();
    // Copies follow the step at their index, so that their source can die early.
    std::multimap<ptrdiff_t, Step> copies;
    for (const Output& output : graph_.outputs()) {
      const ptrdiff_t producer = made_by_[output.value];
      Output direct = output;
      // A collective that is awaited can still write straight into the buffer.
      if (producer >= 0 && steps_[producer].handle) direct.value = steps_[producer].inputs[0];
      if (producer >= 0 && writes_directly(direct, made_by_[direct.value])) {
        StepResult& result = result_of(direct.value);
        result.buffer = output.name;
        result.accumulates = output.accumulates;
        continue;
      }
      const Place place = producer >= 0 ? steps_[producer].place : Place{};
      const StepResult result{output.value, std::nullopt, output.name, output.accumulates};
      copies.emplace(std::max(producer, last_read_of_buffer(output.name)),
                     Step{std::make_shared<Copy>(), {output.value}, {result}, place});
    }
    std::vector<Step> all;
    all.reserve(steps_.size() + copies.size());
    for (ptrdiff_t index = -1; index < std::ssize(steps_); ++index) {
      if (index >= 0) all.push_back(std::move(steps_[index]));
      for (auto [copy, end] = copies.equal_range(index); copy != end; ++copy) all.push_back(copy->second);
    }
    return all;
  }

 private:
  /// Moves that involve no other rank become plain kernels.
  Step localize(const Node& node, const Mesh& mesh, int rank) const {
    Step step{node.op, node.inputs, {}, node.place};
    for (const ValueId id : node.outputs) step.results.push_back({id});
    if (const std::optional<Box> window = padding_window(node, mesh, rank)) step.op = std::make_shared<Slice>(*window);
    if (const auto* each = node.as<PerRank>()) step.op = each->of_rank(rank);
    const auto* collective = node.as<Collective>();
    if (collective == nullptr || !is_local(collective->kind)) return step;
    const Shape& shape = graph_.value(node.inputs[0]).type.shape;
    if (collective->kind == CollectiveKind::slice) {
      step.op = std::make_shared<Slice>(Box::whole(shape));
    } else if (mesh.part_of(rank, collective->axes) == 0) {
      step.op = std::make_shared<Copy>();
    } else {
      step.op = std::make_shared<Fill>(shape, 0);
      step.inputs.clear();
    }
    return step;
  }

  void append(Step step) {
    for (const StepResult& result : step.results) made_by_[result.value] = std::ssize(steps_);
    steps_.push_back(std::move(step));
  }

  void issue_handle(Step& await) {
    const ValueId awaited = await.inputs[0];
    if (made_by_[awaited] < 0) return;
    Step& start = steps_[made_by_[awaited]];
    const Op* op = start.op.get();
    if (start.as<Collective>() == nullptr && start.as<StageSum>() == nullptr && start.as<HostCopy>() == nullptr) return;
    if (uses_[awaited] > 1) fail("the result of {} ({}) is read before it is awaited", op->name(), op->attributes());
    start.handle = await.handle = static_cast<int>(awaited);
    for (const ValueId id : start.inputs) last_read_[id] = std::ssize(steps_) - 1;
  }

  StepResult& result_of(ValueId id) { return *std::ranges::find(steps_[made_by_[id]].results, id, &StepResult::value); }
  size_t result_index(ValueId id) { return &result_of(id) - steps_[made_by_[id]].results.data(); }

  bool may_accumulate(ValueId id) {
    return made_by_[id] >= 0 && uses_[id] == 1 && !result_of(id).accum_input &&
           steps_[made_by_[id]].op->can_accumulate(result_index(id));
  }

  /// Lets the step that makes the later term add the earlier one.
  bool fuse_sum(const Node& sum) {
    ValueId earlier = sum.inputs[0];
    ValueId later = sum.inputs[1];
    if (made_by_[earlier] > made_by_[later]) std::swap(earlier, later);
    if (made_by_[earlier] == made_by_[later] || !may_accumulate(later)) return false;
    const TensorType& type = graph_.value(sum.outputs[0]).type;
    if (graph_.value(earlier).type != type || graph_.value(later).type != type) return false;
    result_of(later) = {sum.outputs[0], earlier};
    made_by_[sum.outputs[0]] = made_by_[later];
    return true;
  }

  void find_last_reads() {
    for (ptrdiff_t index = std::ssize(steps_); index-- > 0;) {
      const Step& step = steps_[index];
      // Reading a view reads its source. So does copying either to an output, which may come at the very end.
      const ValueId result = step.results[0].value;
      const ptrdiff_t until = step.op->is_view() ? std::max(index, read_until(result)) : index;
      for (const ValueId id : step.reads()) last_read_[id] = std::max(last_read_[id], until);
    }
  }

  ptrdiff_t read_until(ValueId id) const { return is_output_[id] ? std::ssize(steps_) - 1 : last_read_[id]; }

  ptrdiff_t last_read_of_buffer(const std::string& name) const {
    const auto input = input_named_.find(name);
    return input == input_named_.end() ? -1 : read_until(input->second);
  }

  bool writes_directly(const Output& output, ptrdiff_t producer) {
    const Step& step = steps_[producer];
    if (step.op->is_view() || !result_of(output.value).buffer.empty()) return false;
    if (output.accumulates) return may_accumulate(output.value);
    const ptrdiff_t last_read = last_read_of_buffer(output.name);
    if (last_read != producer) return last_read < producer;
    const ValueId old = input_named_.at(output.name);
    const std::optional<size_t> in_place = step.op->in_place_input(result_index(output.value));
    return in_place && step.inputs[*in_place] == old && std::ranges::count(step.reads(), old) == 1;
  }

  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<bool> is_output_;
  std::vector<ptrdiff_t> made_by_;
  std::vector<ptrdiff_t> last_read_;
  std::map<std::string, ValueId> input_named_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<ValueId> Step::reads() const {
  std::vector<ValueId> ids = inputs;
  for (const StepResult& result : results) {
    if (result.accum_input) ids.push_back(*result.accum_input);
  }
  return ids;
}

size_t first_step_of(const std::vector<Step>& steps, Phase phase) {
  const auto reached = [&](const Step& step) { return step.place.phase >= phase && step.runs(); };
  return std::ranges::find_if(steps, reached) - steps.begin();
}

std::vector<Step> make_steps(const ShardedGraph& sharded, const Mesh& mesh, int rank, bool fuses_sums) {
  return StepMaker(sharded, mesh, rank, fuses_sums).finish();
}

}  // namespace weft
