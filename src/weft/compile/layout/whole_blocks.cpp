#include "weft/compile/layout/whole_blocks.h"

#include <span>
#include <utility>

#include "weft/base/dtype.h"
#include "weft/sharding/axes.h"

namespace weft {
namespace {

/// `dim` is the innermost that is split.
bool cuts_a_block(const Shape& shape, size_t dim, int64_t parts) {
  const int64_t inner = element_count(std::span(shape).subspan(dim + 1));
  if (inner % block_elements == 0) return false;
  // Only the whole tensor's last block may be short.
  const int64_t cuts = element_count(std::span(shape).first(dim)) > 1 ? parts : parts - 1;
  for (int64_t cut = 1; cut <= cuts; ++cut) {
    if (split_point(shape[dim], parts, cut) * inner % block_elements != 0) return true;
  }
  return false;
}

int64_t largest_part_size(const Shape& shape, const Sharding& sharding) {
  int64_t size = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) size *= ceil_div(shape[dim], part_count(sharding.dims[dim]));
  return size;
}

}  // namespace

Sharding in_whole_blocks(const Shape& shape, const Sharding& sharding) {
  size_t dim = shape.size();
  while (dim > 0 && sharding.dims[dim - 1].empty()) --dim;
  if (dim == 0) return sharding;
  --dim;
  if (!cuts_a_block(shape, dim, part_count(sharding.dims[dim]))) return sharding;
  Sharding without = sharding;
  const Axes axes = std::exchange(without.dims[dim], {});
  Sharding best = in_whole_blocks(shape, without);
  for (size_t outer = 0; outer < dim; ++outer) {
    Sharding moved = without;
    append(moved.dims[outer], axes);
    moved = in_whole_blocks(shape, moved);
    if (largest_part_size(shape, moved) < largest_part_size(shape, best)) best = moved;
  }
  return best;
}

}  // namespace weft
