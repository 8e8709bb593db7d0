#include "weft/base/region.h"

#include <utility>

namespace weft {
namespace {

/// Appends what is left of `box` around `hole`, which lies inside it.
void append_surround(Box box, const Box& hole, std::vector<Box>& rest) {
  for (size_t dim = 0; dim < box.shape.size(); ++dim) {
    const auto append = [&](int64_t begin, int64_t end) {
      box.origin[dim] = begin;
      box.shape[dim] = end - begin;
      if (begin < end) rest.push_back(box);
    };
    const int64_t end = box.origin[dim] + box.shape[dim];
    append(box.origin[dim], hole.origin[dim]);
    append(hole.origin[dim] + hole.shape[dim], end);
    box.origin[dim] = hole.origin[dim];
    box.shape[dim] = hole.shape[dim];
  }
}

void split_into_slabs(Box box, size_t dim, int64_t limit, const std::function<void(const Box&)>& visit) {
  if (box.size() <= limit) {
    visit(box);
    return;
  }
  const int64_t rows = std::max<int64_t>(1, limit / (box.size() / box.shape[dim]));
  for (const int64_t end = box.origin[dim] + box.shape[dim]; box.origin[dim] < end; box.origin[dim] += rows) {
    box.shape[dim] = std::min(rows, end - box.origin[dim]);
    split_into_slabs(box, dim + 1, limit, visit);
  }
}

}  // namespace

bool encloses(const Box& outer, const Box& inner) {
  if (inner.origin.size() != outer.shape.size() || inner.shape.size() != outer.shape.size()) return false;
  bool empty = false;
  bool inside = true;
  for (size_t dim = 0; dim < outer.shape.size(); ++dim) {
    if (inner.shape[dim] < 0) return false;
    empty = empty || inner.shape[dim] == 0;
    inside = inside && inner.origin[dim] >= outer.origin[dim] &&
             inner.origin[dim] - outer.origin[dim] <= outer.shape[dim] - inner.shape[dim];
  }
  return empty || inside;
}

Box shifted(Box box, const Shape& offset) {
  for (size_t dim = 0; dim < box.origin.size(); ++dim) box.origin[dim] += offset.at(dim);
  return box;
}

std::vector<Box> carve(std::vector<Box>& boxes, const Box& hole) {
  std::vector<Box> removed;
  std::vector<Box> rest;
  for (Box& box : boxes) {
    if (Box common = intersect(box, hole); common.size() > 0) {
      append_surround(std::move(box), common, rest);
      removed.push_back(std::move(common));
    } else if (box.size() > 0) {
      rest.push_back(std::move(box));
    }
  }
  boxes = std::move(rest);
  return removed;
}

void for_each_slab(const Box& box, int64_t limit, const std::function<void(const Box&)>& visit) {
  if (box.size() > 0) split_into_slabs(box, 0, limit, visit);
}

Runs::Runs(const Box& part, const Box& buffer) : size_(part.size()) {
  if (size_ == 0) return;
  int64_t stride = 1;
  for (size_t dim = part.shape.size(); dim-- > 0; stride *= buffer.shape[dim]) {
    start_ += (part.origin[dim] - buffer.origin[dim]) * stride;
    if (stride == run_length_) {
      run_length_ *= part.shape[dim];
    } else if (part.shape[dim] > 1) {
      loops_.push_back({part.shape[dim], stride});
    }
  }
}

int64_t Runs::run_offset(int64_t run) const {
  int64_t offset = start_;
  for (const Loop& loop : loops_) {
    offset += run % loop.count * loop.stride;
    run /= loop.count;
  }
  return offset;
}

}  // namespace weft
