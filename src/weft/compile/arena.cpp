#include "weft/compile/arena.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>

namespace weft {
namespace {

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

}  // namespace

Placement place_lifetimes(std::span<const Lifetime> lifetimes) {
  Placement placement{.offsets = std::vector<size_t>(lifetimes.size()), .live_bytes = most_live_at_once(lifetimes)};

  // Saved activations nest: the earlier one is made, the later it is read. Taking the longest first stacks them without
  // gaps, and the short-lived fill in above.
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) {
    return std::pair(lifetimes[index].last - lifetimes[index].first, lifetimes[index].bytes);
  });

  struct Placed {
    size_t offset;
    Lifetime lifetime;
  };
  std::vector<Placed> by_offset;
  for (const size_t index : order) {
    const Lifetime& next = lifetimes[index];
    const size_t bytes = aligned_size(next.bytes);
    size_t offset = 0;
    for (const Placed& other : by_offset) {
      if (other.offset >= offset + bytes) break;
      const bool concurrent = other.lifetime.first <= next.last && next.first <= other.lifetime.last;
      if (concurrent) offset = std::max(offset, other.offset + aligned_size(other.lifetime.bytes));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, &Placed::offset), {offset, next});
    placement.offsets[index] = offset;
    placement.total_bytes = std::max(placement.total_bytes, offset + bytes);
  }
  return placement;
}

}  // namespace weft
