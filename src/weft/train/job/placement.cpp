#include "weft/train/job/placement.h"

#include <cctype>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "weft/models/teacher.h"

namespace weft {
namespace {

/// The names of the axes on each dimension.
Json split_json(const Mesh& mesh, const Sharding& sharding) {
  Json dims = Json::array();
  for (const Axes& axes : sharding.dims) {
    Json& names = dims.emplace_back(Json::array());
    for (const AxisRef& axis : axes) names.push_back(mesh.name_of(axis));
  }
  return dims;
}

}  // namespace

std::string any_layer(const std::string& name) {
  std::string general;
  for (const char letter : name) {
    const bool in_index = std::isdigit(letter) != 0 && (general.ends_with('.') || general.ends_with(".*"));
    if (!in_index || !general.ends_with('*')) general += in_index ? '*' : letter;
  }
  return general;
}

Json mesh_json(const TrainingPlan& plan) {
  Json axes = Json::object();
  if (const size_t pp = plan.training.pipeline.modules.size(); pp > 1) axes["pp"] = pp;
  for (const Mesh::Axis& axis : plan.layout.mesh().axes()) axes[axis.name] = axis.size;
  return axes;
}

Json weights_json(const TrainingPlan& plan) {
  const Mesh& mesh = plan.layout.mesh();
  Json rows = Json::array();
  std::map<std::string, size_t> index_of;
  for (const Parameter& parameter : all_parameters(plan.source.model)) {
    Json row = {{"name", any_layer(parameter.name())}, {"shape", parameter.shape()}, {"dims", parameter.dim_names}};
    const ParameterShardings& shardings = plan.training.shardings.at(parameter.name());
    row["stored"] = split_json(mesh, shardings.stored);
    row["gradient"] = split_json(mesh, shardings.gradient);
    row["optimizer"] = split_json(mesh, shardings.optimizer);
    row["part"] = local_box(mesh, shardings.stored, parameter.shape(), 0).shape;
    const auto [entry, is_new] = index_of.emplace(dump_json(row), rows.size());
    if (is_new) rows.push_back(row);
    Json& kept = rows[entry->second];
    kept["count"] = kept.value("count", 0) + 1;
    std::set<int> holders = kept.value("pipeline_ranks", std::set<int>());
    for (const Module& module : plan.training.pipeline.modules) {
      if (module.buffers().contains(parameter.name())) holders.insert(module.pipeline_rank());
    }
    kept["pipeline_ranks"] = holders;
  }
  return rows;
}

}  // namespace weft
