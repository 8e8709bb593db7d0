#include "weft/compile/layout/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "weft/compile/layout/layout_check.h"
#include "weft/compile/layout/role_axes.h"
#include "weft/models/teacher.h"
#include "weft/sharding/axes.h"

namespace weft {
namespace {

/// How many ranks share each KV head and split its query heads. Sharing repeats work, so it is used only if it leaves
/// the busiest rank fewer query heads.
int ranks_per_kv_head(int ranks, int64_t kv_heads, int64_t group) {
  const auto load = [&](int shared) { return ceil_div(kv_heads, ranks / shared) * ceil_div(group, shared); };
  int best = 1;
  for (int shared = 2; shared <= ranks; ++shared) {
    if (ranks % shared == 0 && load(shared) < load(best)) best = shared;
  }
  return best;
}

/// A model's ranks_per_kv_head: of attention among the tensor ranks and Ulysses' context ranks, and of recurrences.
struct HeadSharing {
  HeadSharing(const LayoutOptions& options, const HeadUnits& units)
      : tp(ranks_per_kv_head(options.tp, units.kv_heads, units.group)),
        cp(options.cp_mode != ContextMode::ulysses
               ? 1
               : ranks_per_kv_head(options.cp, ceil_div(units.kv_heads, options.tp / tp), ceil_div(units.group, tp))),
        state(ranks_per_kv_head(options.tp, units.state_heads, units.state_group)) {}

  int tp, cp, state;
};

Axes joined(Axes major, const Axes& minor) {
  append(major, minor);
  return major;
}

}  // namespace

Layout::Layout(const LayoutOptions& options, std::span<const Parameter> parameters) : options_(options) {
  const ModelUnits units = count_units(parameters);
  check_layout_options(options, units);
  const HeadSharing shared(options, units.own), teachers(options, units.teacher);

  // Ranks that talk more are closer: tensor ranks first, then context ranks, where ZeRO and experts start too.
  const int zero_group = options.zero_group > 0 ? options.zero_group : options.dp * options.cp;
  const int expert_tp = options.tp / options.spare_tp(), tp_experts = std::gcd(options.ep, options.spare_tp());
  const int cp_zero = std::gcd(zero_group, options.cp), cp_experts = std::gcd(options.ep / tp_experts, options.cp);
  std::vector<Mesh::Axis> axes;
  const RoleAxes dp =
      add_role(axes, "dp", options.dp,
               {{zero_group / cp_zero, "shard", "replica"}, {options.ep / tp_experts / cp_experts, "expert", "rest"}});
  const RoleAxes cp = add_role(axes, "cp", options.cp,
                               {{shared.cp, "query", "kv"},
                                {cp_zero, "shard", "replica"},
                                {cp_experts, "expert", "rest"},
                                {teachers.cp, "teacher_query", "teacher_kv"}});
  const RoleAxes tp = add_role(axes, "tp", options.tp,
                               {{shared.tp, "query", "kv"},
                                {shared.state, "value", "key"},
                                {expert_tp * tp_experts, "expert", "rest"},
                                {expert_tp, "mlp", "tokens"},
                                {teachers.tp, "teacher_query", "teacher_kv"},
                                {teachers.state, "teacher_value", "teacher_key"}});
  mesh_ = Mesh(axes);
  zero_axes_ = joined(dp.taken[0], cp.taken[1]);
  roles_ = {{"dp", dp.all},
            {"cp", cp.all},
            {"tp", tp.all},
            {"ep", joined(joined(dp.taken[1], cp.taken[2]), outside_of(tp.taken[2], tp.taken[3]))}};
  expert_tp_ = tp.taken[3];
  for (int axis = 0; axis < axes.size(); ++axis) roles_[axes[axis].name] = {mesh_.whole(axis)};

  const std::string ulysses(ulysses_prefix);
  // The arguments are places among the claims above.
  const auto table = [&](size_t tp_query, size_t cp_query, size_t tp_value) -> AxesOfDim {
    return {{"batch", dp.all},
            {"seq", cp.all},
            {"heads", tp.left[tp_query]},
            {"group", tp.taken[tp_query]},
            {ulysses + "heads", joined(tp.left[tp_query], cp.left[cp_query])},
            {ulysses + "group", joined(tp.taken[tp_query], cp.taken[cp_query])},
            {"state_heads", tp.left[tp_value]},
            {"state_group", tp.taken[tp_value]},
            {"mlp", tp.all},
            {"vocab", tp.all},
            {"expert", roles_.at("ep")}};
  };
  axes_of_dim_ = table(0, 0, 1);
  teachers_axes_of_dim_ = table(4, 3, 5);
  // Rows at experts cannot move, and --exact needs a sample's rows and their sums whole. So these ranks split experts
  // too.
  if (options.exact) append(axes_of_dim_["expert"], outside_of(joined(cp.all, tp.all), roles_.at("ep")));
  for (const std::string& text : options.overrides) overrides_.push_back(parse_override(text, roles_));
}

Layout Layout::for_generation() const {
  Layout layout = *this;
  append(layout.axes_of_dim_["batch"], std::exchange(layout.axes_of_dim_["seq"], {}));
  layout.options_.sequence_parallel = false;
  layout.overrides_.clear();
  return layout;
}

Annotation Layout::annotate_by_dims(const DimNames& dims, const AxesOfDim& axes_of_dim) const {
  const auto is_tokens = [](const std::string& dim) { return dim == "batch" || dim == "seq"; };
  const auto splits_model = [&](const std::string& dim) { return !is_tokens(dim) && axes_of_dim.contains(dim); };
  // Sequence parallelism covers what tensor parallelism leaves whole.
  const bool split_seq = options_.sequence_parallel && std::ranges::none_of(dims, splits_model);
  const bool at_experts = std::ranges::count(dims, "expert") > 0;
  Sharding sharding;
  std::vector<std::string> origins;
  for (const std::string& dim : dims) {
    Axes& axes = sharding.dims.emplace_back();
    if (axes_of_dim.contains(dim)) axes = axes_of_dim.at(dim);
    if (dim == "seq" && (split_seq || at_experts))
      append(axes, outside_of(roles_.at("tp"), at_experts ? expert_tp_ : Axes()));
    if (dim == "mlp" && at_experts) axes = expert_tp_;
    // An expert gets the tokens of its whole group.
    if (at_experts && (is_tokens(dim) || dim == "mlp")) axes = outside_of(axes, axes_of_dim_.at("expert"));
    if (!axes.empty()) origins.push_back(fmt::format("{} splits {}", options_behind(dim, axes), dim));
  }
  return Annotation::closed(sharding, fmt::format("{}", fmt::join(origins, ", ")));
}

std::string Layout::options_behind(const std::string& dim, const Axes& axes) const {
  if (dim == "expert") return outside_of(axes, roles_.at("ep")).empty() ? "--ep" : "--exact";
  if (options_.spare_tp() > 1 && dim == "mlp" && axes == expert_tp_) return "--expert-tp";
  std::vector<std::string> options;
  for (const std::string role : {"dp", "cp", "tp"}) {
    if (clash(axes, roles_.at(role))) options.push_back(dim == "seq" && role == "tp" ? "--sp" : "--" + role);
  }
  return fmt::format("{}", fmt::join(options, " with "));
}

Annotations Layout::annotate(const Graph& graph) const {
  Annotations annotations;
  for (ValueId id = 0; id < graph.values().size(); ++id) {
    const Value& value = graph.value(id);
    if (value.dim_names.empty()) continue;
    annotations.values[id] =
        annotate_by_dims(value.dim_names, is_teachers(value.name) ? teachers_axes_of_dim_ : axes_of_dim_);
  }
  for (const ShardingOverride& entry : overrides_) apply_override(entry, graph, mesh_, annotations);
  return annotations;
}

/// Splits the dimension that leaves the smallest parts. An outer one wins a near tie, as its parts are contiguous.
Sharding Layout::split_for_zero(const Shape& shape, const Sharding& used) const {
  Sharding best = used.reduced();
  double best_size = 0;
  // Experts, or an override, may have put some of the axes to use already.
  const Axes free = outside_of(zero_axes_, splitting_axes(used));
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Sharding split = used.reduced();
    append(split.dims[dim], free);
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
