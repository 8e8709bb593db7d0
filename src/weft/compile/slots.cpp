#include "weft/compile/slots.h"

#include <algorithm>
#include <numeric>

namespace weft {
namespace {

bool lasts_into(const Lifetime& lifetime, size_t step) { return lifetime.first < step && step <= lifetime.last; }

class BlockPlacer {
 public:
  explicit BlockPlacer(std::span<const Lifetime> lifetimes)
      : lifetimes_(lifetimes), waiting_(lifetimes.size()), result_{std::vector<Spot>(lifetimes.size())} {
    std::iota(waiting_.begin(), waiting_.end(), 0);
    std::ranges::stable_sort(waiting_, std::greater{}, [&](size_t index) { return lifetimes[index].bytes; });
  }

  /// Makes a slot, or the temporaries' memory, just large enough for the waiting values that `belongs` picks.
  template <typename Belongs>
  void open(std::optional<Slot> slot, Belongs belongs) {
    std::vector<size_t> members;
    std::vector<Lifetime> lifetimes;
    std::erase_if(waiting_, [&](size_t index) {
      if (!belongs(lifetimes_[index])) return false;
      members.push_back(index);
      lifetimes.push_back(lifetimes_[index]);
      return true;
    });
    const Placement placement = place_lifetimes(lifetimes);
    (slot ? result_.memory.slot_bytes[*slot] : result_.memory.temporary_bytes) = placement.total_bytes;
    for (size_t i = 0; i < members.size(); ++i) {
      result_.spots[members[i]] = {slot, placement.offsets[i]};
      if (slot) areas_[*slot].take(lifetimes[i], placement.offsets[i]);
    }
  }

  /// Moves waiting values into the parts of a slot that are not in use at their time.
  template <typename May>
  void fill(Slot slot, May may) {
    std::erase_if(waiting_, [&](size_t index) {
      const Lifetime& lifetime = lifetimes_[index];
      if (lifetime.bytes == 0 || !may(lifetime)) return false;
      const size_t offset = areas_[slot].find_room(lifetime);
      if (offset + lifetime.bytes > result_.memory.slot_bytes[slot]) return false;
      areas_[slot].take(lifetime, offset);
      result_.spots[index] = {slot, offset};
      return true;
    });
  }

  BlockPlacement& result() { return result_; }

 private:
  std::span<const Lifetime> lifetimes_;
  /// Largest first.
  std::vector<size_t> waiting_;
  std::array<Area, Slots().size()> areas_;
  BlockPlacement result_;
};

void count_live(std::span<const Lifetime> lifetimes, PartStarts starts, BlockMemory& memory) {
  const size_t borders[] = {0, starts.input_gradient, starts.weight_gradient, SIZE_MAX};
  for (size_t part = 0; part < memory.most_live.size(); ++part) {
    std::vector<Lifetime> during;
    for (const Lifetime& lifetime : lifetimes) {
      if (lifetime.first < borders[part + 1] && lifetime.last >= borders[part]) during.push_back(lifetime);
      if (lasts_into(lifetime, borders[part + 1])) memory.left_live[part] += aligned_size(lifetime.bytes);
    }
    memory.most_live[part] = most_live_at_once(during);
  }
}

}  // namespace

BlockPlacement place_block(std::span<const Lifetime> lifetimes, PartStarts starts, Pauses pauses) {
  const auto any = [](const Lifetime& /*lifetime*/) { return true; };
  BlockPlacer placer(lifetimes);
  if (pauses == Pauses::none) {
    placer.open(std::nullopt, any);
  } else {
    const size_t backward = starts.input_gradient;
    const size_t weights = pauses == Pauses::after_each_part ? starts.weight_gradient : SIZE_MAX;
    const auto is_late = [&](const Lifetime& lifetime) { return lasts_into(lifetime, weights); };
    placer.open(saved_slot, [&](const Lifetime& lifetime) { return lasts_into(lifetime, backward); });
    placer.fill(saved_slot, is_late);
    placer.open(late_slot, is_late);
    placer.fill(late_slot, [&](const Lifetime& lifetime) { return lifetime.first >= backward; });
    placer.fill(saved_slot, any);
    placer.open(forward_slot, [&](const Lifetime& lifetime) { return lifetime.first < backward; });
    placer.open(backward_slot, [&](const Lifetime& lifetime) { return lifetime.first < weights; });
    placer.open(weight_gradient_slot, any);
  }
  count_live(lifetimes, starts, placer.result().memory);
  return std::move(placer.result());
}

}  // namespace weft
