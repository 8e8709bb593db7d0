#include "weft/train/slow_rank.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft {
namespace {

constexpr double slow_ratio = 1.5;
/// Rank 0's logging takes less than this, and may still be most of a toy's step.
constexpr double least_lag_s = 3e-4;

}  // namespace

SlowRankFinder::SlowRankFinder(std::vector<std::string> hosts, int64_t stage_size)
    : hosts_(std::move(hosts)), stage_size_(stage_size) {}

double SlowRankFinder::usual_for(int rank, std::span<const double> work_s) const {
  const int64_t count = stage_size_ > 1 ? stage_size_ : std::ssize(work_s), first = rank / count * count;
  std::vector<double> others(work_s.begin() + first, work_s.begin() + first + count);
  others.erase(others.begin() + (rank - first));
  std::ranges::sort(others);
  return (others[others.size() / 2] + others[(others.size() - 1) / 2]) / 2;
}

std::string SlowRankFinder::judge(std::span<const double> work_s) {
  int slow = nobody;
  // Only the slowest of a stage can be holding it up.
  for (int64_t first = 0; work_s.size() > 1 && first < std::ssize(work_s); first += stage_size_) {
    const auto rank = static_cast<int>(std::ranges::max_element(work_s.subspan(first, stage_size_)) - work_s.begin());
    const double usual_s = usual_for(rank, work_s);
    const bool lags = work_s[rank] > slow_ratio * usual_s && work_s[rank] > usual_s + least_lag_s;
    if (lags && (slow == nobody || work_s[rank] > work_s[slow])) slow = rank;
  }
  if (std::exchange(suspect_, slow) != slow || slow == named_) return "";
  const int before = std::exchange(named_, slow);
  if (slow == nobody) return fmt::format("rank {} keeps up again", before);
  return fmt::format(
      "warning: rank {} on {} is slow: it works for {:.3g} s of a step and the others for {:.3g} s, so they wait; look "
      "for other load on its host, or for an uneven layout",
      slow, hosts_[slow], work_s[slow], usual_for(slow, work_s));
}

}  // namespace weft
