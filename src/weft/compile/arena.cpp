#include "weft/compile/arena.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>

namespace weft {
namespace {

/// Gives each lifetime the lowest offset at which it fits.
class FirstFit {
 public:
  explicit FirstFit(std::span<const Lifetime> lifetimes)
      : lifetimes_(lifetimes), placement_{std::vector<size_t>(lifetimes.size())} {}

  void place(size_t index) {
    const Lifetime& next = lifetimes_[index];
    const size_t bytes = aligned_size(next.bytes);
    if (bytes == 0) return;
    const auto offset_of = [&](size_t other) { return placement_.offsets[other]; };
    size_t offset = 0;
    for (const size_t other : by_offset_) {
      if (offset_of(other) >= offset + bytes) break;
      const bool concurrent = lifetimes_[other].first <= next.last && next.first <= lifetimes_[other].last;
      if (concurrent) offset = std::max(offset, offset_of(other) + aligned_size(lifetimes_[other].bytes));
    }
    by_offset_.insert(std::ranges::upper_bound(by_offset_, offset, {}, offset_of), index);
    placement_.offsets[index] = offset;
    placement_.total_bytes = std::max(placement_.total_bytes, offset + bytes);
  }

  void forget_before(size_t time) {
    std::erase_if(by_offset_, [&](size_t index) { return lifetimes_[index].last < time; });
  }

  const Placement& placement() const { return placement_; }

 private:
  std::span<const Lifetime> lifetimes_;
  Placement placement_;
  std::vector<size_t> by_offset_;
};

}  // namespace

size_t most_live_at_once(std::span<const Lifetime> lifetimes) {
  std::map<size_t, int64_t> changes;
  for (const Lifetime& lifetime : lifetimes) {
    const auto bytes = static_cast<int64_t>(aligned_size(lifetime.bytes));
    changes[lifetime.first] += bytes;
    changes[lifetime.last + 1] -= bytes;
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [time, change] : changes) most = std::max(most, live += change);
  return most;
}

Placement place_longest_first(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) {
    return std::pair(lifetimes[index].last - lifetimes[index].first, lifetimes[index].bytes);
  });
  FirstFit arena(lifetimes);
  for (const size_t index : order) arena.place(index);
  return arena.placement();
}

Placement place_as_they_come(std::span<const Lifetime> lifetimes) {
  FirstFit arena(lifetimes);
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    arena.forget_before(lifetimes[index].first);
    arena.place(index);
  }
  return arena.placement();
}

}  // namespace weft
