// Manual computations: parts of a graph that are written for one rank along some axes, with their own collectives.
// Along all other axes they are sharded by propagation, like the rest of the graph.
#pragma once

#include <optional>
#include <vector>

#include "weft/sharding/sharded_graph.h"

namespace weft {

/// The body is whatever lies between `enter` and `exit`, in the same flat graph. All of it can be differentiated.
class ManualComputation {
 public:
  /// `axes` are indices of the mesh's axes.
  ManualComputation(const Mesh& mesh, const std::vector<int>& axes);

  /// A rank's part of `global`. `dims` gives each dimension's manual axes, which must divide it. Along the other
  /// manual axes, every rank gets the same.
  Tensor enter(Tensor global, const std::vector<Axes>& dims) const;
  /// The tensor whose parts the ranks hold. It is their sum along `sharding.partial`. Along manual axes that
  /// `sharding` does not name, the ranks must hold the same.
  Tensor exit(Tensor local, const Sharding& sharding) const;
  /// The same where the axes need not divide. Inside, every part has the largest one's shape, and zeros fill its end.
  Tensor enter_padded(Tensor global, const std::vector<Axes>& dims) const;
  Tensor exit_padded(Tensor local, const std::vector<Axes>& dims, const Shape& global_shape) const;

  Tensor all_reduce(Tensor local, const Axes& axes) const;
  Tensor all_gather(Tensor local, const Axes& axes, size_t dim) const;
  Tensor reduce_scatter(Tensor local, const Axes& axes, size_t dim) const;
  /// Sends part i of `split_dim` to rank i, and joins what arrives along `join_dim`.
  Tensor all_to_all(Tensor local, const Axes& axes, size_t split_dim, size_t join_dim) const;
  /// Sends the tensor to the rank `steps` further along the axes, which are a ring.
  Tensor shift(Tensor local, const Axes& axes, int64_t steps) const;

 private:
  void check_manual(const Axes& axes) const;
  Tensor redistribute(Tensor local, const Axes& axes, const Sharding& from, const std::vector<Axes>& to) const;

  Mesh mesh_;
  Axes axes_;
};

/// The one collective of a manual computation that is not a reshard.
struct RingShift final : Op {
  RingShift(Axes axes, int64_t steps) : axes(std::move(axes)), steps(steps) {}
  std::string_view name() const override { return "ring_shift"; }
  std::string attributes() const override { return std::to_string(steps); }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  FactorRule rule(Types inputs) const override;
  void differentiate(Backward& backward) const override;

  Axes axes;
  int64_t steps;
};

/// If the node enters or leaves a body with padding: the window of the Slice that does so on this rank.
std::optional<Box> padding_window(const Node& node, const Mesh& mesh, int64_t rank);

/// Refuses a graph in which a value gets into or out of a body other than by `enter` and `exit`, or is split along a
/// manual axis inside it.
void check_manual_computations(const ShardedGraph& sharded, const Mesh& mesh);

}  // namespace weft
