#include "weft/sharding/factor_search.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "weft/base/error.h"
#include "weft/sharding/axes.h"

namespace weft {
namespace {

/// Bounds the time for an op whose many tensors all disagree. The likeliest choices come first.
constexpr int most_choices_weighed = 4096;

using Options = std::vector<Axes>;

bool has_factor(const TensorFactors& dims, int factor) {
  return std::ranges::any_of(dims, [&](const DimFactors& dim) { return std::ranges::count(dim, factor) > 0; });
}

bool can_split(const FactorRule& rule, int factor) {
  const FactorKind kind = rule.factors[factor].kind;
  if (kind != FactorKind::pass_through) return kind == FactorKind::reduction;
  return std::ranges::all_of(rule.results, [&](const TensorFactors& dims) { return has_factor(dims, factor); });
}

/// Finest first.
Options options_for(const Mesh& mesh, const FactorRule& rule, std::span<const Projection> tensors, int factor) {
  if (const int manual = rule.factors[factor].manual_axis; manual >= 0) return {{mesh.whole(manual)}};
  Options options{{}};
  if (!can_split(rule, factor)) return options;
  for (const Projection& tensor : tensors) {
    const FactorShare* share = find_share(tensor, factor);
    if (share == nullptr) continue;
    for (Axes prefix = share->axes; std::ranges::count(options, prefix) == 0; prefix.pop_back()) {
      options.push_back(prefix);
    }
  }
  std::ranges::stable_sort(options, std::greater(), part_count);
  return options;
}

class FactorSearch {
 public:
  FactorSearch(const Mesh& mesh, const FactorRule& rule, std::span<const Projection> tensors,
               const TrafficOf& traffic_of)
      : rule_(rule), tensors_(tensors), traffic_of_(traffic_of), choice_(rule.factors.size()), known_(tensors.size()) {
    for (int factor = 0; factor < rule.factors.size(); ++factor) {
      options_.push_back(options_for(mesh, rule, tensors, factor));
    }
  }

  FactorAxes run() && {
    const std::vector<Options> all_options = options_;
    for (int factor = 0; factor < options_.size(); ++factor) keep_agreed_axes(factor, all_options);
    single_choice_ = std::ranges::all_of(options_, [](const Options& options) { return options.size() == 1; });
    choose_from(0);
    if (!best_) {
      // The agreed axes fit no reshape: start from the coarsest choice, which always fits.
      options_ = all_options;
      for (Options& options : options_) std::ranges::reverse(options);
      single_choice_ = false;
      weighed_ = 0;
      choose_from(0);
    }
    if (!best_) fail("an op's factors cannot take their manual axes");
    return std::move(best_->axes);
  }

 private:
  struct Choice {
    Traffic traffic;
    int64_t parts;
    FactorAxes axes;
  };

  void keep_agreed_axes(int factor, const std::vector<Options>& all_options) {
    Options& options = options_[factor];
    if (options.size() == 1) return;
    Axes agreed = options.front();
    for (const Projection& tensor : tensors_) {
      if (const FactorShare* share = find_share(tensor, factor)) agreed = common_prefix(agreed, share->axes);
    }
    for (int other = 0; other < all_options.size(); ++other) {
      if (other == factor) continue;
      for (const Axes& wanted : all_options[other]) cut_before(agreed, wanted);
    }
    std::erase_if(options, [&](const Axes& option) { return !starts_with(option, agreed); });
    if (std::ranges::count(options, agreed) == 0) options.push_back(agreed);
  }

  void choose_from(size_t factor) {
    if (factor == options_.size()) return weigh_choice();
    for (const Axes& option : options_[factor]) {
      if (weighed_ >= most_choices_weighed) return;
      if (clash(option, taken_)) continue;
      choice_[factor] = option;
      taken_.insert(taken_.end(), option.begin(), option.end());
      choose_from(factor + 1);
      taken_.resize(taken_.size() - option.size());
    }
  }

  void weigh_choice() {
    ++weighed_;
    Traffic total;
    for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      const std::optional<Sharding> sharding = sharding_under(rule_, choice_, tensor);
      if (!sharding) return;
      if (single_choice_) continue;
      const Traffic traffic = remembered_traffic(tensor, *sharding);
      total = {total.pinned_bytes + traffic.pinned_bytes, total.bytes + traffic.bytes};
      if (best_ && total > best_->traffic) return;
    }
    const int64_t parts = part_count(taken_);
    if (!best_ || total < best_->traffic || parts > best_->parts) best_ = {total, parts, choice_};
  }

  Traffic remembered_traffic(size_t tensor, const Sharding& sharding) {
    for (const auto& [known, traffic] : known_[tensor]) {
      if (known == sharding) return traffic;
    }
    return known_[tensor].emplace_back(sharding, traffic_of_(tensor, sharding)).second;
  }

  const FactorRule& rule_;
  std::span<const Projection> tensors_;
  const TrafficOf& traffic_of_;
  std::vector<Options> options_;
  bool single_choice_ = false;
  FactorAxes choice_;
  Axes taken_;
  int weighed_ = 0;
  std::vector<std::vector<std::pair<Sharding, Traffic>>> known_;
  std::optional<Choice> best_;
};

}  // namespace

std::optional<Sharding> sharding_under(const FactorRule& rule, const FactorAxes& axes, size_t tensor) {
  const TensorFactors& dims = factors_of_tensor(rule, tensor);
  Sharding sharding = Sharding::replicated(dims.size());
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    bool split_completely = true;
    for (const int factor : dims[dim]) {
      const int64_t size = rule.factors[factor].size;
      const int64_t parts = part_count(axes[factor]);
      if (parts > 1 && (!split_completely || (factor != dims[dim].back() && size % parts != 0))) return std::nullopt;
      append(sharding.dims[dim], axes[factor]);
      split_completely = split_completely && parts == size;
    }
  }
  if (tensor < rule.operands.size()) return sharding;
  for (int factor = 0; factor < axes.size(); ++factor) {
    if (rule.factors[factor].kind != FactorKind::reduction || has_factor(dims, factor)) continue;
    sharding.partial.insert(sharding.partial.end(), axes[factor].begin(), axes[factor].end());
  }
  sharding.partial = sorted_set(std::move(sharding.partial));
  if (!sharding.partial.empty()) sharding.reduction = rule.reduction;
  return sharding;
}

FactorAxes with_whole_factors(const FactorRule& rule, FactorAxes axes, std::span<const int> whole,
                              const TrafficOf& traffic_of) {
  Axes freed;
  for (const int factor : whole) append(freed, std::exchange(axes[factor], {}));
  constexpr double never = std::numeric_limits<double>::infinity();
  FactorAxes best = axes;
  Traffic least{never};
  for (int factor = 0; !freed.empty() && factor < std::ssize(axes); ++factor) {
    if (!can_split(rule, factor) || std::ranges::count(whole, factor) > 0) continue;
    FactorAxes moved = axes;
    append(moved[factor], freed);
    if (part_count(moved[factor]) > rule.factors[factor].size) continue;
    Traffic total;
    for (size_t tensor = 0; tensor < rule.operands.size() + rule.results.size(); ++tensor) {
      const std::optional<Sharding> sharding = sharding_under(rule, moved, tensor);
      const Traffic traffic = sharding ? traffic_of(tensor, *sharding) : Traffic{never};
      total = {total.pinned_bytes + traffic.pinned_bytes, total.bytes + traffic.bytes};
    }
    if (total < least) std::tie(least, best) = std::tie(total, moved);
  }
  return best;
}

FactorAxes cheapest_factor_axes(const Mesh& mesh, const FactorRule& rule, std::span<const Projection> tensors,
                                const TrafficOf& traffic_of) {
  return FactorSearch(mesh, rule, tensors, traffic_of).run();
}

}  // namespace weft
