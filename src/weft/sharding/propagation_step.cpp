// Each factor gets a proposal: the longest list of axes that its tensors do not contradict. Each tensor then takes as
// much of each proposal as it can. The order of the factors settles who gets an axis that two of them propose.
#include "weft/sharding/propagation_step.h"

#include <algorithm>
#include <tuple>

#include "weft/sharding/axes.h"
#include "weft/sharding/factor_search.h"
#include "weft/sharding/reshard_plan.h"

namespace weft {
namespace {

/// Gathers the axes that the tensors of one factor offer.
struct Proposal {
  Axes axes;
  bool can_grow = true;
  bool contradicted = false;

  void hear(const Axes& offer) {
    if (starts_with(axes, offer)) return;
    if (!starts_with(offer, axes)) {
      axes = common_prefix(axes, offer);
      can_grow = false;
      contradicted = true;
    } else if (can_grow) {
      axes = offer;
    }
  }
};

class Step {
 public:
  Step(const Mesh& mesh, const FactorRule& rule, std::span<const StepTensor> tensors,
       std::span<const Direction> directions)
      : mesh_(mesh), rule_(rule), tensors_(tensors), directions_(directions) {
    for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
      projections_.push_back(project(rule, factors_of_tensor(rule, tensor), tensors[tensor].sharding->dims));
    }
  }

  std::vector<Growth> run(Strategy strategy) && {
    bool conflict = false;
    Axes proposed;
    for (int factor = 0; factor < rule_.factors.size(); ++factor) {
      Proposal proposal = propose(factor);
      conflict = conflict || proposal.contradicted || clash(proposal.axes, proposed);
      proposed.insert(proposed.end(), proposal.axes.begin(), proposal.axes.end());
      proposals_.push_back(std::move(proposal.axes));
    }
    if (strategy == Strategy::bytes && conflict) propose_cheapest();
    impose_manual_axes();
    return grow_all();
  }

 private:
  bool is_operand(size_t tensor) const { return tensor < rule_.operands.size(); }

  /// Against the direction, tensors can contradict a proposal but not add to it.
  Proposal propose(int factor) const {
    Proposal proposal;
    const Direction direction = directions_[factor];
    if (direction == Direction::none) return proposal;
    const bool operands_first = direction != Direction::backward;
    for (const bool operands : {operands_first, !operands_first}) {
      for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
        const FactorShare* share = is_operand(tensor) == operands ? find_share(projections_[tensor], factor) : nullptr;
        if (share != nullptr) proposal.hear(share->axes);
      }
      if (direction != Direction::both) proposal.can_grow = false;
    }
    return proposal;
  }

  /// A manual axis splits its own factor, and crosses along no other.
  void impose_manual_axes() {
    for (size_t factor = 0; factor < proposals_.size(); ++factor) {
      if (rule_.factors[factor].manual_axis < 0) continue;
      const Axes manual{mesh_.whole(rule_.factors[factor].manual_axis)};
      for (Axes& proposal : proposals_) cut_before(proposal, manual);
      proposals_[factor] = manual;
    }
  }

  void propose_cheapest() {
    const FactorAxes cheapest = cheapest_factor_axes(
        mesh_, rule_, projections_, [&](size_t tensor, const Sharding& needed) { return traffic(tensor, needed); });
    Axes taken;
    for (const Axes& axes : cheapest) taken.insert(taken.end(), axes.begin(), axes.end());
    for (size_t factor = 0; factor < cheapest.size(); ++factor) {
      if (directions_[factor] == Direction::both && !cheapest[factor].empty()) {
        proposals_[factor] = cheapest[factor];
      } else if (!starts_with(cheapest[factor], proposals_[factor])) {
        cut_before(proposals_[factor], taken);
      }
    }
  }

  /// What must move between a tensor and the op, once the tensor has grown as far towards `needed` as it can.
  Traffic traffic(size_t tensor, const Sharding& needed) const {
    const GrowingSharding& now = *tensors_[tensor].sharding;
    Sharding grown{now.dims};
    for (size_t dim = 0; dim < grown.dims.size(); ++dim) {
      if (!now.open[dim] || !starts_with(needed.dims[dim], grown.dims[dim])) continue;
      Axes more = after_prefix(needed.dims[dim], grown.dims[dim]);
      cut_before(more, now.barred);
      cut_before(more, splitting_axes(grown));
      append(grown.dims[dim], more);
    }
    const TensorType& type = *tensors_[tensor].type;
    return {.bytes = static_cast<double>(is_operand(tensor) ? reshard_bytes(mesh_, type, grown, needed)
                                                            : reshard_bytes(mesh_, type, needed, grown))};
  }

  /// First the factor whose proposal comes from the largest tensor, so that the reshard falls on a smaller one.
  std::vector<int> factors_by_claim() const {
    std::vector<std::tuple<double, int64_t, size_t, int>> claims;
    for (int factor = 0; factor < proposals_.size(); ++factor) {
      if (proposals_[factor].empty()) continue;
      double largest = -1;
      size_t source = 0;
      for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
        const FactorShare* share = find_share(projections_[tensor], factor);
        if (share == nullptr || !starts_with(share->axes, proposals_[factor]) || volume(tensor) <= largest) continue;
        largest = volume(tensor);
        source = tensor;
      }
      const int64_t parts = rule_.role == OpRole::elementwise ? part_count(proposals_[factor]) : 0;
      claims.emplace_back(-largest, -parts, source, factor);
    }
    std::ranges::sort(claims);
    std::vector<int> order;
    for (const auto& claim : claims) order.push_back(std::get<int>(claim));
    return order;
  }

  double volume(size_t tensor) const {
    double product = 1;
    for (const FactorShare& share : projections_[tensor]) {
      product *= static_cast<double>(rule_.factors[share.factor].size);
    }
    return product;
  }

  std::vector<Growth> grow_all() {
    const std::vector<int> order = factors_by_claim();
    std::vector<bool> grew(tensors_.size());
    // Results go first, since they limit the operands of an elementwise op.
    for (size_t turn = 0; turn < tensors_.size(); ++turn) {
      const size_t tensor = (turn + rule_.operands.size()) % tensors_.size();
      for (const int factor : order) grew[tensor] = grow(tensor, factor) || grew[tensor];
    }
    std::vector<Growth> growths;
    for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      if (!grew[tensor]) continue;
      const std::vector<Axes>& old = tensors_[tensor].sharding->dims;
      std::vector<Axes> dims = join_factors(rule_, projections_[tensor], old.size());
      if (dims != old) growths.push_back({tensor, std::move(dims)});
    }
    return growths;
  }

  bool grow(size_t tensor, int factor) {
    Projection& projection = projections_[tensor];
    const auto share = std::ranges::find(projection, factor, &FactorShare::factor);
    if (share == projection.end() || share->axes == proposals_[factor]) return false;
    const GrowingSharding& sharding = *tensors_[tensor].sharding;
    if (!sharding.open[share->dim] || !share->overflow.empty()) return false;
    Axes axes = proposals_[factor];
    cut_before(axes, sharding.barred);
    if (!share->is_last) axes = dividing_prefix(axes, rule_.factors[factor].size);
    for (const FactorShare& other : projection) {
      if (other.factor == factor) continue;
      cut_before(axes, other.overflow);
      cut_before(axes, other.axes);
    }
    if (rule_.role == OpRole::elementwise && is_operand(tensor)) limit_to_results(axes, factor);
    if (axes == share->axes || !starts_with(axes, share->axes)) return false;
    share->axes = std::move(axes);
    return true;
  }

  /// Splitting a second operand gains nothing if the result has to be gathered anyway.
  void limit_to_results(Axes& axes, int factor) const {
    for (size_t result = rule_.operands.size(); result < tensors_.size(); ++result) {
      const FactorShare* share = find_share(projections_[result], factor);
      if (share != nullptr && starts_with(axes, share->axes)) axes = share->axes;
    }
  }

  const Mesh& mesh_;
  const FactorRule& rule_;
  std::span<const StepTensor> tensors_;
  std::span<const Direction> directions_;
  std::vector<Projection> projections_;
  FactorAxes proposals_;
};

}  // namespace

std::vector<Growth> propagate_across(const Mesh& mesh, const FactorRule& rule, std::span<const StepTensor> tensors,
                                     std::span<const Direction> directions, Strategy strategy) {
  return Step(mesh, rule, tensors, directions).run(strategy);
}

}  // namespace weft
