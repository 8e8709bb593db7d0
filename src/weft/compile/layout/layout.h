// A layout is a table from the model's dimension names to mesh axes. Propagation does the rest.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/compile/layout/sharding_override.h"
#include "weft/models/builder.h"
#include "weft/ops/sequence_mixer.h"
#include "weft/sharding/annotations.h"

namespace weft {

struct LayoutOptions {
  int dp = 1;
  int tp = 1;
  int cp = 1;
  ContextMode cp_mode = ContextMode::ring;
  /// Regroups data and context ranks.
  int ep = 1;
  bool sequence_parallel = false;
  int zero = 0;
  /// 0 means all data and context ranks.
  int zero_group = 0;
  /// As parse_override reads them. A later one wins.
  std::vector<std::string> overrides;

  // The pipeline stays out of the mesh, and so out of propagation.
  int pp = 1;
  /// A schedule's name or file.
  std::string pipeline = "1f1b";
  std::optional<int> vpp;
  std::optional<double> max_activations;
  /// Layers on each stage. Empty to cut by cost.
  std::vector<int64_t> cut;

  /// 0 means `tp`. The tensor ranks that it leaves count as data ranks for the experts.
  int expert_tp = 0;
  /// Whether the results must have the bits that any other layout gives. See passes/exact.h.
  bool exact = false;

  int spare_tp() const { return expert_tp > 0 ? tp / expert_tp : 1; }
};

/// The three shardings of a parameter. ZeRO stage n splits the first n further, over data and context ranks.
struct ParameterShardings {
  Sharding optimizer;
  Sharding gradient;
  Sharding stored;
};

class Layout {
 public:
  /// Refuses a layout that the model cannot have, and suggests one that it can.
  Layout(const LayoutOptions& options, std::span<const Parameter> parameters);

  const Mesh& mesh() const { return mesh_; }
  const LayoutOptions& options() const { return options_; }

  /// On the same mesh, for graphs that take a few tokens at a time: the context ranks are data ranks, and no sequence
  /// is split.
  Layout for_generation() const;

  /// Annotates every value that has dimension names.
  Annotations annotate(const Graph& graph) const;

  /// `used` is how the ops read the parameter, with the axes over which its gradient comes out partial.
  ParameterShardings parameter_shardings(const Shape& shape, const Sharding& used) const;

 private:
  using AxesOfDim = std::map<std::string, Axes>;

  Annotation annotate_by_dims(const DimNames& dims, const AxesOfDim& axes_of_dim) const;
  std::string options_behind(const std::string& dim, const Axes& axes) const;
  Sharding split_for_zero(const Shape& shape, const Sharding& used) const;

  LayoutOptions options_;
  Mesh mesh_;
  /// "dp", "cp", "tp" and "ep", and each axis under its own name. Axes of size 1 are left out of the mesh.
  std::map<std::string, Axes> roles_;
  Axes zero_axes_, expert_tp_;
  /// They differ in how heads are split.
  AxesOfDim axes_of_dim_, teachers_axes_of_dim_;
  std::vector<ShardingOverride> overrides_;
};

}  // namespace weft
