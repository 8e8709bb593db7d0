#include "weft/commands/explain.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/cost.h"
#include "weft/compile/overlap/cover.h"
#include "weft/compile/pipeline/stage_ops.h"
#include "weft/compile/pipeline/timeline.h"
#include "weft/compile/program/program.h"
#include "weft/graph/print.h"
#include "weft/sharding/reshard.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/placement.h"
#include "weft/train/job/planning.h"
#include "weft/train/job/prediction.h"

namespace weft {
namespace {

/// A rank's part of a tensor is worth a warning from this size on.
constexpr size_t large_bytes = size_t{64} << 20;

/// Rows in the order in which they first came, with equal ones counted.
class Tally {
 public:
  Json& add(const Json& row, int64_t count = 1) {
    const auto [entry, is_new] = index_.emplace(row.dump(), rows_.size());
    if (is_new) rows_.push_back(row);
    Json& kept = rows_[entry->second];
    kept["count"] = kept.value("count", int64_t{0}) + count;
    return kept;
  }
  const Json& rows() const { return rows_; }

 private:
  std::map<std::string, size_t> index_;
  Json rows_ = Json::array();
};

class Explainer {
 public:
  explicit Explainer(const TrainingPlan& plan)
      : plan_(plan),
        modules_(plan.training.pipeline.modules),
        programs_(plan.programs),
        mesh_(plan.layout.mesh()),
        forward_(shard_forward(plan.source.model, plan.settings.objective, plan.layout,
                               micro_batch_spec(plan.layout, plan.settings))),
        graph_(forward_.sharded.graph) {}

  Json memory() const {
    const ProcessOptions options = ProcessOptions::of(plan_.config, *plan_.config.threads);
    const MemoryUse fullest = std::ranges::max(
        process_memories(plan_.training.pipeline, programs_, options, plan_.source), {}, &MemoryUse::total);
    Json kinds = memory_json(fullest);
    kinds["total"] = fullest.total();
    if (fullest.host > 0) kinds["host"] = fullest.host;
    return kinds;
  }

  Json machine() const {
    const TrainConfig& config = plan_.config;
    if (!names_a_profile(config)) return {};
    const Machine machine = open_machine(config, true);
    return {{"name", machine.name},
            {"limit_bytes", rank_memory_limit(config, machine)},
            {"step_s", predict_step(programs_, machine)},
            {"has_back_end", machine.has_back_end},
            {"error", prediction_error(machine, *config.ranks, plan_.source.model)}};
  }

  /// Layers of one stage that are alike share a row.
  Json recompute() const {
    Json rows = Json::array();
    for (const Recomputation& recomputation : plan_.training.recomputations) {
      const int stage = plan_.training.partition.stage_of_scope.at(recomputation.layer);
      if (rows.empty() || rows.back()["stage"] != stage || rows.back()["ops"] != Json(recomputation.ops)) {
        rows.push_back({{"stage", stage},
                        {"layers", Json::array()},
                        {"ops", recomputation.ops},
                        {"freed_bytes", recomputation.freed_bytes}});
      }
      rows.back()["layers"].push_back(recomputation.layer);
    }
    return rows;
  }

  Json tensors(const std::string& pattern) const {
    Tally tally;
    std::vector<std::string> names;
    for (ValueId id = 0; id < graph_.values().size(); ++id) {
      const std::string& name = names.emplace_back(describe(graph_, id));
      if (pattern.empty() && forward_.weights.contains(name)) tally.add(tensor(id, any_layer(name)));
      if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) tally.add(tensor(id, name));
    }
    if (!tally.rows().empty()) return tally.rows();
    const std::string nearest = nearest_word(pattern, names);
    refuse("--tensor {}: no tensor has such a name; {}", pattern,
           nearest.empty() ? "--tensor '*' lists them" : fmt::format("did you mean {}?", nearest));
  }

  Json collectives() const {
    Tally tally;
    for (const Module& module : modules_) {
      auto covers = find_covers(programs_[module.pipeline_rank()], sequences::step);
      Tally runs;
      for (const Call& call : module.sequences().at(std::string(sequences::step))) {
        if (call.work == Work::forward) runs.add({{"pipeline_rank", module.pipeline_rank()}, {"block", call.graph}});
      }
      for (const Json& run : runs.rows()) {
        const ShardedGraph& sharded = module.graphs().at(run["block"]);
        for (const Node& node : sharded.graph.nodes()) {
          Json row = transfer(sharded, node);
          if (row.is_null()) continue;
          row.update({{"pipeline_rank", run["pipeline_rank"]}, {"block", run["block"]}});
          Json& kept = tally.add(row, run["count"]);
          std::set<std::string> behind = kept.value("hidden_behind", std::set<std::string>());
          for (const std::string_view kernel : covers[node.op.get()]) behind.emplace(kernel);
          kept["hidden_behind"] = behind;
        }
      }
    }
    return tally.rows();
  }

  Json schedule() const {
    const CompiledTraining& training = plan_.training;
    return {{"pipeline", plan_.config.pipeline},
            {"micro_batches", training.schedule.micro_batches},
            {"micro_batch", plan_.settings.micro_batch},
            {"cut", training.partition.layers},
            {"teacher_cut", training.partition.teacher_layers},
            {"bubble", simulate_schedule(training.schedule, training.partition.times, 0).bubble}};
  }

  Json warnings() const {
    std::set<std::string> seen;
    Json warnings = Json::array();
    for (ValueId id = 0; id < graph_.values().size(); ++id) {
      const Value& value = graph_.value(id);
      if (value.name.empty()) continue;
      const bool is_weight = forward_.weights.contains(value.name);
      const Sharding& sharding =
          is_weight ? plan_.training.shardings.at(value.name).stored : forward_.sharded.shardings[id];
      const Axes copies = replicated_axes(mesh_, sharding);
      const size_t bytes = largest_part_bytes(mesh_, value.type, sharding);
      if (copies.empty() || bytes < large_bytes || !seen.insert(any_layer(value.name)).second) continue;
      const char* cure = is_weight ? (plan_.config.zero < 3 ? "--zero 3" : "a larger --zero-group, or --shard,")
                                   : (plan_.config.sp ? "--shard" : "--sp");
      warnings.push_back(fmt::format("{} ({} a rank) is replicated over {}; {} would split it", any_layer(value.name),
                                     format_bytes(bytes), fmt::join(axis_names(copies), ", "), cure));
    }
    return warnings;
  }

 private:
  /// The kind, axes, bytes and cause of a transfer. Null for any other node.
  Json transfer(const ShardedGraph& sharded, const Node& node) const {
    if (node.inputs.empty()) return {};
    const TensorType& type = sharded.graph.value(node.inputs[0]).type;
    const auto row = [&](std::string_view kind, const std::vector<std::string>& axes, int64_t bytes) {
      return Json{{"kind", kind}, {"axes", axes}, {"bytes", bytes}, {"cause", any_layer(node.op->attributes())}};
    };
    if (const auto* collective = node.as<Collective>(); collective != nullptr && !is_local(collective->kind)) {
      return row(collective->name(), axis_names(collective->axes),
                 sent_bytes(mesh_, type, collective->from, collective->step()));
    }
    const auto bytes = static_cast<int64_t>(largest_part_bytes(sharded, mesh_, node.inputs[0]));
    if (node.as<Send>() != nullptr) return row("send", {"pp"}, bytes);
    const auto* sum = node.as<StageSum>();
    if (sum == nullptr) return {};
    const int64_t members = std::ssize(sum->pipeline_ranks);
    return row(to_string(CollectiveKind::all_reduce), {"pp"}, 2 * bytes * (members - 1) / members);
  }

  std::vector<std::string> axis_names(const Axes& axes) const {
    std::vector<std::string> names;
    for (const AxisRef& axis : axes) names.push_back(mesh_.name_of(axis));
    return names;
  }

  Json tensor(ValueId id, const std::string& shown_name) const {
    const Value& value = graph_.value(id);
    Json row = {{"name", shown_name},
                {"shape", value.type.shape},
                {"dims", value.dim_names},
                {"sharding", to_string(mesh_, forward_.sharded.shardings[id])},
                {"origins", origins(id)}};
    if (forward_.weights.contains(value.name) && plan_.config.zero > 0) {
      const ParameterShardings& shardings = plan_.training.shardings.at(value.name);
      row["stored"] = to_string(mesh_, shardings.stored);
      const bool trains = forward_.trained.contains(value.name);
      row["gradient"] = trains ? to_string(mesh_, shardings.gradient) : "none";
      row["optimizer"] = trains ? to_string(mesh_, shardings.optimizer) : "none";
    }
    return row;
  }

  /// For each axis that splits the value, the values that it came through, and the annotation at their end.
  Json origins(ValueId id) const {
    Json origins = Json::array();
    const std::vector<Axes>& dims = forward_.sharded.shardings[id].dims;
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      for (const AxisRef& axis : dims[dim]) {
        const std::vector<Arrival> way = forward_.propagation.trace(id, axis);
        std::vector<std::string> through;
        for (size_t i = 1; i < way.size(); ++i) through.push_back(describe(graph_, way[i].value));
        origins.push_back({{"dim", dim},
                           {"axis", mesh_.name_of(axis)},
                           {"through", through},
                           {"annotation", forward_.annotations.values.at(way.back().value).origin}});
      }
    }
    return origins;
  }

  const TrainingPlan& plan_;
  const std::vector<Module>& modules_;
  const std::vector<Program>& programs_;
  const Mesh& mesh_;
  ShardedForward forward_;
  const Graph& graph_;
};

}  // namespace

Json explain(const TrainingPlan& plan, const std::string& pattern) {
  const Explainer explainer(plan);
  return {{"mesh", mesh_json(plan)},
          {"precision", plan.config.precision},
          {"machine", explainer.machine()},
          {"memory", explainer.memory()},
          {"recompute", explainer.recompute()},
          {"tensors", explainer.tensors(pattern)},
          {"collectives", explainer.collectives()},
          {"schedule", explainer.schedule()},
          {"warnings", explainer.warnings()}};
}

std::string graphs_after_pass(const TrainingPlan& plan, std::string_view pass) {
  std::string text;
  TrainingSettings settings = plan.settings;
  settings.after_pass = [&](std::string_view done, const std::string& name, const ShardedGraph& graph) {
    if (done == pass) text += fmt::format("{}:\n{}\n", name, to_string(plan.layout.mesh(), graph));
  };
  TrainingCompiler(plan.source.model, plan.layout, settings).compile(plan.training.recompute);
  return text;
}

}  // namespace weft
