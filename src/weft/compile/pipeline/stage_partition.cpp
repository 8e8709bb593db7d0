#include "weft/compile/pipeline/stage_partition.h"

#include <fmt/ranges.h>

#include <cctype>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "weft/base/error.h"
#include "weft/compile/cost.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

/// An op reads about as much as it writes.
constexpr double flops_per_byte = 2 * cost_of_memory_byte;

struct Scope {
  std::string name;
  bool is_layer = false;
  StageTimes times{0, 0, 0};

  double cost() const { return times.forward + times.input_gradient + times.weight_gradient; }
};

/// In the order of the forward pass.
std::vector<Scope> cost_scopes(const Graph& graph) {
  std::vector<bool> is_output(graph.values().size());
  for (const Output& output : graph.outputs()) is_output[output.value] = true;
  std::vector<Scope> scopes;
  std::map<std::string, size_t> index_of;
  for (const Node& node : graph.nodes()) {
    const auto [entry, is_new] = index_of.emplace(node.place.scope, scopes.size());
    if (is_new) scopes.push_back({node.place.scope, node.place.is_layer});
    double cost = node.op->flops(graph.types(node.inputs));
    // A weight's gradient is added in place, and an embedding's touches few rows, so their size says little.
    for (const ValueId id : node.outputs) {
      if (!is_output[id]) cost += flops_per_byte * static_cast<double>(graph.value(id).type.bytes());
    }
    StageTimes& times = scopes[entry->second].times;
    const Phase phase = node.place.phase;
    (phase == Phase::forward          ? times.forward
     : phase == Phase::input_gradient ? times.input_gradient
                                      : times.weight_gradient) += cost;
  }
  return scopes;
}

/// Minimises the sum of the stages' squared costs, which evens out all stages and not only the slowest.
/// `cost_before[i]` is that of all scopes before layer i, and its last entry ends with the last layer.
std::vector<int64_t> balance(const std::vector<double>& cost_before, double total, int stages) {
  const size_t layers = cost_before.size() - 1;
  const auto start = [&](int stage, size_t layer) {
    return stage == 0 ? 0 : stage == stages ? total : cost_before[layer];
  };
  // least[s][i] is the best for stages s and on, if stage s starts at layer i.
  std::vector least(stages + 1, std::vector(layers + 1, std::numeric_limits<double>::infinity()));
  std::vector next(stages, std::vector<size_t>(layers + 1));
  least[stages][layers] = 0;
  for (int stage = stages - 1; stage >= 0; --stage) {
    for (size_t first = 0; first <= layers; ++first) {
      for (size_t end = first; end <= layers; ++end) {
        const double cost = start(stage + 1, end) - start(stage, first);
        const double sum = cost * cost + least[stage + 1][end];
        if (sum >= least[stage][first]) continue;
        least[stage][first] = sum;
        next[stage][first] = end;
      }
    }
  }
  std::vector<int64_t> counts;
  for (size_t first = 0; std::ssize(counts) < stages; first += counts.back()) {
    counts.push_back(static_cast<int64_t>(next[counts.size()][first] - first));
  }
  return counts;
}

/// Adds one model's scopes to the partition, and returns how many layers each stage has got.
std::vector<int64_t> deal_scopes(std::span<const Scope> scopes, std::vector<int64_t> layers,
                                 StagePartition& partition) {
  const int stages = static_cast<int>(partition.times.size());
  std::vector<double> cost_before;
  double total = 0;
  for (const Scope& scope : scopes) {
    if (scope.is_layer && cost_before.empty()) cost_before.push_back(total);
    total += scope.cost();
    if (scope.is_layer) cost_before.push_back(total);
  }
  if (cost_before.empty()) cost_before.push_back(total);
  const int64_t layer_count = std::ssize(cost_before) - 1;
  if (layers.empty()) layers = balance(cost_before, total, stages);
  if (std::ssize(layers) != stages || std::accumulate(layers.begin(), layers.end(), int64_t{0}) != layer_count) {
    refuse("--cut {}: must deal the model's {} layers to the schedule's {} stages; try --cut {}",
           fmt::join(layers, " "), layer_count, stages, fmt::join(balance(cost_before, total, stages), " "));
  }

  std::vector<int64_t> left = layers;
  int stage = 0;
  int64_t placed = 0;
  for (const Scope& scope : scopes) {
    if (scope.is_layer) {
      while (left[stage] == 0) ++stage;
      --left[stage];
      ++placed;
    } else if (placed == layer_count) {
      stage = stages - 1;
    }
    partition.stage_of_scope[scope.name] = stage;
    partition.times[stage].forward += scope.times.forward;
    partition.times[stage].input_gradient += scope.times.input_gradient;
    partition.times[stage].weight_gradient += scope.times.weight_gradient;
  }
  return layers;
}

}  // namespace

StagePartition partition_stages(const Graph& graph, int stages, std::vector<int64_t> layers) {
  std::vector<Scope> own, teachers;
  for (const Scope& scope : cost_scopes(graph)) (is_teachers(scope.name) ? teachers : own).push_back(scope);
  StagePartition partition{.times = std::vector<StageTimes>(stages)};
  partition.layers = deal_scopes(own, std::move(layers), partition);
  if (!teachers.empty()) partition.teacher_layers = deal_scopes(teachers, {}, partition);
  return partition;
}

}  // namespace weft
