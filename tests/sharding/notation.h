// Short ways to write shardings in tests.
#pragma once

#include <algorithm>
#include <random>
#include <string_view>

#include "weft/sharding/axes.h"
#include "weft/sharding/sharding.h"

namespace weft {

/// Reads "xy,,z|w" as [{x, y}, {}, {z}] partial {w}, on a mesh whose axes have one-letter names.
inline Sharding sharding_from(const Mesh& mesh, std::string_view text) {
  Sharding sharding = Sharding::replicated(1);
  Axes* axes = &sharding.dims.back();
  for (const char letter : text) {
    if (letter == ',' || letter == '|') {
      axes = letter == ',' ? &sharding.dims.emplace_back() : &sharding.partial;
      continue;
    }
    const auto axis = std::ranges::find(mesh.axes(), std::string(1, letter), &Mesh::Axis::name);
    axes->push_back(mesh.whole(static_cast<int>(axis - mesh.axes().begin())));
  }
  return sharding;
}

/// Draws that are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  size_t below(size_t limit) { return engine_() % limit; }
  bool one_in(size_t times) { return below(times) == 0; }
  template <typename Item>
  Item pick(const std::vector<Item>& items) {
    return items[below(items.size())];
  }

 private:
  std::mt19937_64 engine_;
};

/// Cuts some axes into two sub-axes, and deals the pieces to the dimensions, to the partial axes or to nothing.
inline Sharding random_sharding(Dice& dice, const Mesh& mesh, size_t rank, bool may_be_partial) {
  Axes pieces;
  for (int axis = 0; axis < mesh.axes().size(); ++axis) {
    const int64_t size = mesh.axes()[axis].size;
    const int64_t major = dice.pick<int64_t>({2, 3, size});
    const bool cut = major < size && size % major == 0;
    pieces.push_back({axis, 1, cut ? major : size});
    if (cut) pieces.push_back({axis, major, size / major});
  }
  for (size_t left = pieces.size(); left > 1; --left) std::swap(pieces[left - 1], pieces[dice.below(left)]);
  Sharding sharding = Sharding::replicated(rank);
  for (const AxisRef& piece : pieces) {
    const size_t place = dice.below(rank + 2);
    if (place < rank) append(sharding.dims[place], {&piece, 1});
    if (place == rank && may_be_partial) sharding.partial.push_back(piece);
  }
  sharding.partial = sorted_set(sharding.partial);
  return sharding;
}

}  // namespace weft
