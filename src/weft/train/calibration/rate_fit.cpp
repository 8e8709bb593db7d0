// Backfitting: one kind of curve at a time, each point moves by the mean logarithmic error of the kernels near it. A
// kernel with several pieces of work shares its error among them as the present rates share its time.
#include "weft/train/calibration/rate_fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace weft {
namespace {

constexpr int curve_points = 5;
constexpr int fitting_rounds = 40;
/// How strongly a point follows its neighbours, against all of its op's timings. One without timings then just follows.
constexpr double curve_stiffness = 0.01;
/// An op that was timed only on less than this says nothing about its rate, and keeps that of its family.
constexpr double least_telling_size = 16 << 10;

struct CurveKind {
  Curve KernelRate::*curve;
  double KernelWork::*size;
  double first_size;
  double spacing;

  /// A head has 16 to 256 features.
  double spacing_for(std::string_view family) const {
    return family == families::attention && size == &KernelWork::depth ? 2 : spacing;
  }
};
constexpr CurveKind curve_kinds[] = {{&KernelRate::by_size, &KernelWork::size, 1024, 16},
                                     {&KernelRate::by_rows, &KernelWork::rows, 32, 4},
                                     {&KernelRate::by_columns, &KernelWork::columns, 32, 4},
                                     {&KernelRate::by_depth, &KernelWork::depth, 16, 4}};

/// Flat curves for what a family's speed depends on.
KernelRate first_guess(std::string_view family, double rate) {
  KernelRate guess{rate};
  for (const CurveKind& kind : curve_kinds) {
    if ((family == "stream") != (kind.size == &KernelWork::size)) continue;
    if (family == "attention" && kind.size == &KernelWork::rows) continue;
    for (int point = 0; point < curve_points; ++point) {
      (guess.*kind.curve).points.emplace_back(kind.first_size * std::pow(kind.spacing_for(family), point), 1);
    }
  }
  return guess;
}

struct Pull {
  std::array<double, curve_points> error{}, weight{};
  double total_weight = 0;
};

/// `name` says whose rates are fitted: the families' or the ops'.
void adjust_curves(std::span<const KernelTiming> timings, std::string_view KernelWork::*name, const CurveKind& kind,
                   Machine& machine) {
  std::map<std::string_view, Pull> pulls;
  for (const KernelTiming& timing : timings) {
    double predicted = machine.kernel_s;
    for (const KernelWork& work : timing.work) predicted += work_seconds(work, machine);
    const double error = std::log(predicted / timing.seconds);
    for (const KernelWork& work : timing.work) {
      if (work.size <= 0) continue;
      const double weight = timing.weight * work_seconds(work, machine) / predicted;
      const double place =
          std::log(std::max(1.0, work.*kind.size / kind.first_size)) / std::log(kind.spacing_for(work.family));
      Pull& pull = pulls[work.*name];
      pull.total_weight += weight;
      for (int point = 0; point < curve_points; ++point) {
        const double nearness = std::max(0.0, 1 - std::abs(std::min(place, curve_points - 1.0) - point));
        pull.error[point] += weight * nearness * error;
        pull.weight[point] += weight * nearness;
      }
    }
  }
  for (const auto& [key, pull] : pulls) {
    const auto rate = machine.kernels.find(key);
    if (rate == machine.kernels.end()) continue;
    auto& points = (rate->second.*kind.curve).points;
    for (int point = 0; point < std::ssize(points) && pull.total_weight > 0; ++point) {
      double error = pull.error[point], weight = pull.weight[point];
      for (const int neighbour : {point - 1, point + 1}) {
        if (neighbour < 0 || neighbour == curve_points) continue;
        error += curve_stiffness * pull.total_weight * std::log(points[neighbour].second / points[point].second);
        weight += curve_stiffness * pull.total_weight;
      }
      points[point].second *= std::exp(error / weight);
    }
  }
}

void fit_rates_by(std::span<const KernelTiming> timings, std::string_view KernelWork::*name, Machine& machine) {
  for (int round = 0; round < fitting_rounds; ++round) {
    for (const CurveKind& kind : curve_kinds) adjust_curves(timings, name, kind, machine);
  }
}

/// Makes each curve an efficiency, whose best is 1.
void normalize_curves(KernelRate& rate) {
  for (const CurveKind& kind : curve_kinds) {
    double best = 0;
    for (const auto& [size, factor] : (rate.*kind.curve).points) best = std::max(best, factor);
    for (auto& [size, factor] : (rate.*kind.curve).points)
      factor = std::max(1.0, std::round(1e3 * factor / best)) / 1e3;
    if (best > 0) rate.rate *= best;
  }
}

}  // namespace

void fit_kernel_rates(std::span<const KernelTiming> timings, Machine& machine) {
  std::map<std::string_view, std::pair<double, double>> sizes_and_seconds;
  std::map<std::string_view, std::string_view> family_of;
  for (const KernelTiming& timing : timings) {
    for (const KernelWork& work : timing.work) {
      if (work.size <= 0) continue;
      if (work.size >= least_telling_size) family_of[work.op] = work.family;
      sizes_and_seconds[work.family].first += work.size;
      sizes_and_seconds[work.family].second += timing.seconds;
    }
  }
  machine.kernels.clear();
  for (const auto& [family, sums] : sizes_and_seconds) {
    machine.kernels.emplace(family, first_guess(family, sums.first / sums.second));
  }
  fit_rates_by(timings, &KernelWork::family, machine);
  for (const auto& [op, family] : family_of) machine.kernels.emplace(op, machine.kernels.find(family)->second);
  fit_rates_by(timings, &KernelWork::op, machine);
  for (auto& [name, rate] : machine.kernels) normalize_curves(rate);
}

}  // namespace weft
