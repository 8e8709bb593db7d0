#include "weft/plan/machine.h"

#include <algorithm>
#include <cmath>

namespace weft {

double Curve::at(double size) const {
  if (points.empty()) return 1;
  const auto above = std::ranges::upper_bound(points, size, {}, &std::pair<double, double>::first);
  if (above == points.begin()) return above->second;
  if (above == points.end()) return points.back().second;
  const auto& [low_size, low_factor] = *std::prev(above);
  return std::lerp(low_factor, above->second, std::log(size / low_size) / std::log(above->first / low_size));
}

double largest_of(int64_t count, double relative_deviation) {
  return 1 + relative_deviation * std::sqrt(2 * std::log(static_cast<double>(count)));
}

double Machine::busiest_expert_rank(int64_t ranks) const {
  const auto most = static_cast<double>(ranks);
  return expert_skew.points.empty() ? largest_of(ranks, 0.15) : std::clamp(expert_skew.at(most), 1.0, most);
}

// docs/performance.md has the runs behind these figures.
double Machine::error_at(int64_t hosts, bool has_experts) const {
  const double of_cluster = Curve{{{1, 0.06}, {4, 0.22}, {16, 0.3}}}.at(static_cast<double>(hosts));
  if (measured) return std::max(0.2, of_cluster);
  return fitted && !has_experts ? of_cluster : 0.41;
}

}  // namespace weft
