#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace weft {

/// The gradient norms of the last steps, by which an outlier is known. Those of skipped outliers count too, so a
/// lasting rise becomes the usual after half of them.
class RecentNorms {
 public:
  /// A step without targets, or one that overflowed, says nothing about the usual norm.
  void add(float norm) {
    if (!std::isfinite(norm) || norm <= 0) return;
    if (count_ == norms_.size()) {
      std::shift_left(norms_.begin(), norms_.end(), 1);
      --count_;
    }
    norms_[count_++] = norm;
  }

  /// The square of `factor` times their median. Infinite for the factor 0, and until there are enough of them.
  float squared_limit(double factor) const {
    constexpr size_t fewest = 8;
    if (factor == 0 || count_ < fewest) return INFINITY;
    auto sorted = norms_;
    std::nth_element(sorted.begin(), sorted.begin() + count_ / 2, sorted.begin() + count_);
    const float limit = static_cast<float>(factor) * sorted[count_ / 2];
    return limit * limit;
  }

  /// The oldest first.
  std::span<const float> values() const { return {norms_.data(), count_}; }

 private:
  std::array<float, 32> norms_{};
  size_t count_ = 0;
};

}  // namespace weft
