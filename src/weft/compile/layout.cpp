#include "weft/compile/layout.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {
namespace {

struct Heads {
  int64_t kv = 1;
  int64_t group = 1;
};

Heads count_heads(std::span<const Parameter> parameters) {
  Heads heads;
  for (const Parameter& parameter : parameters) {
    for (size_t dim = 0; dim < parameter.dim_names.size(); ++dim) {
      if (parameter.dim_names[dim] == "heads") heads.kv = parameter.shape()[dim];
      if (parameter.dim_names[dim] == "group") heads.group = parameter.shape()[dim];
    }
  }
  return heads;
}

/// How many tensor ranks share each KV head and split its query heads. Sharing repeats work, so it is used only if it
/// leaves the busiest rank fewer query heads.
int ranks_per_kv_head(int tp, Heads heads) {
  const auto load = [&](int shared) { return ceil_div(heads.kv, tp / shared) * ceil_div(heads.group, shared); };
  int best = 1;
  for (int shared = 2; shared <= tp; ++shared) {
    if (tp % shared == 0 && load(shared) < load(best)) best = shared;
  }
  return best;
}

int largest_divisor(int number, int64_t at_most) {
  int divisor = static_cast<int>(std::min<int64_t>(number, at_most));
  while (number % divisor != 0) --divisor;
  return divisor;
}

void check_layout(const LayoutOptions& options, Heads heads) {
  const int ranks = options.dp * options.tp;
  if (options.tp > heads.kv * heads.group) {
    const int tp = largest_divisor(ranks, heads.kv * heads.group);
    refuse("--tp {}: is more than the model's {} attention heads; try --tp {} --dp {}", options.tp,
           heads.kv * heads.group, tp, ranks / tp);
  }
  if (options.sequence_parallel && options.tp == 1) {
    refuse("--sp: splits the sequence over tensor ranks, but --tp is 1; add --ranks 2 --tp 2, or drop --sp");
  }
  if (options.zero_group > 0 && options.zero == 0) {
    refuse("--zero-group {}: has no effect without ZeRO; add --zero 1, 2 or 3", options.zero_group);
  }
  if (options.zero_group > 0 && options.dp % options.zero_group != 0) {
    refuse("--zero-group {}: does not divide the {} data-parallel ranks; try --zero-group {}", options.zero_group,
           options.dp, largest_divisor(options.dp, options.zero_group));
  }
}

}  // namespace

Layout::Layout(const LayoutOptions& options, std::span<const Parameter> parameters) : options_(options) {
  const Heads heads = count_heads(parameters);
  check_layout(options, heads);

  std::vector<Mesh::Axis> axes;
  // A role keeps its own name unless it needs two axes.
  const auto add_axis = [&](const std::string& role, int role_size, const std::string& part, int size) {
    roles_.try_emplace(role);
    if (size == 1) return Axes{};
    const AxisRef axis{static_cast<int>(axes.size()), 1, size};
    axes.push_back({size == role_size ? role : role + "_" + part, size});
    roles_[role].push_back(axis);
    return roles_[axes.back().name] = {axis};
  };
  // Tensor ranks talk the most, so they are neighbours.
  const int zero_group = options.zero_group > 0 ? options.zero_group : options.dp;
  const int shared = ranks_per_kv_head(options.tp, heads);
  add_axis("dp", options.dp, "replica", options.dp / zero_group);
  zero_axes_ = add_axis("dp", options.dp, "shard", zero_group);
  axes_of_dim_["heads"] = add_axis("tp", options.tp, "kv", options.tp / shared);
  axes_of_dim_["group"] = add_axis("tp", options.tp, "query", shared);
  axes_of_dim_["batch"] = roles_["dp"];
  axes_of_dim_["mlp"] = roles_["tp"];
  axes_of_dim_["vocab"] = roles_["tp"];
  mesh_ = Mesh(axes);

  for (const std::string& text : options.overrides) overrides_.push_back(parse_override(text, roles_));
}

Annotation Layout::annotate_by_dims(const DimNames& dims) const {
  const auto is_tensor_parallel = [&](const std::string& dim) { return dim != "batch" && axes_of_dim_.contains(dim); };
  // Sequence parallelism covers what tensor parallelism leaves whole.
  const bool split_seq = options_.sequence_parallel && std::ranges::none_of(dims, is_tensor_parallel);
  Sharding sharding;
  std::string origin;
  for (const std::string& dim : dims) {
    Axes& axes = sharding.dims.emplace_back();
    if (axes_of_dim_.contains(dim)) axes = axes_of_dim_.at(dim);
    if (dim == "seq" && split_seq) axes = roles_.at("tp");
    if (axes.empty()) continue;
    const std::string option = dim == "batch" ? "--dp" : dim == "seq" ? "--sp" : "--tp";
    origin += fmt::format("{}{} splits {}", origin.empty() ? "" : ", ", option, dim);
  }
  return Annotation::closed(sharding, origin);
}

Annotations Layout::annotate(const Graph& graph) const {
  Annotations annotations;
  for (ValueId id = 0; id < graph.values().size(); ++id) {
    const DimNames& dims = graph.value(id).dim_names;
    if (!dims.empty()) annotations.values[id] = annotate_by_dims(dims);
  }
  for (const ShardingOverride& entry : overrides_) apply_override(entry, graph, mesh_, annotations);
  return annotations;
}

/// Splits the dimension that leaves the smallest parts. An outer one wins a near tie, as its parts are contiguous.
Sharding Layout::split_for_zero(const Shape& shape, const Sharding& used) const {
  Sharding best = used.reduced();
  double best_size = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Sharding split = used.reduced();
    split.dims[dim].insert(split.dims[dim].end(), zero_axes_.begin(), zero_axes_.end());
    // An override may have put these axes to use already.
    if (!find_fault(mesh_, split, shape.size()).empty()) break;
    const auto size = static_cast<double>(local_box(mesh_, split, shape, 0).size());
    if (dim > 0 && size > 0.98 * best_size) continue;
    best = split;
    best_size = size;
  }
  return best;
}

ParameterShardings Layout::parameter_shardings(const Shape& shape, const Sharding& used) const {
  const Sharding split = split_for_zero(shape, used);
  Sharding split_gradient = split;
  for (const AxisRef& axis : used.partial) {
    split_gradient.partial.push_back(axis);
    if (!find_fault(mesh_, split_gradient, shape.size()).empty()) split_gradient.partial.pop_back();
  }
  return {.optimizer = options_.zero >= 1 ? split : used.reduced(),
          .gradient = options_.zero >= 2 ? split_gradient : used,
          .stored = options_.zero >= 3 ? split : used.reduced()};
}

}  // namespace weft
