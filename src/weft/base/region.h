// Arithmetic on boxes, and walking through one that lies inside a dense buffer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "weft/base/shape.h"

namespace weft {

/// Whether `inner` is a well-formed box with all its elements in `outer`.
bool encloses(const Box& outer, const Box& inner);

Box shifted(Box box, const Shape& offset);

/// Removes `hole` from the disjoint `boxes`, and returns the parts that were removed.
std::vector<Box> carve(std::vector<Box>& boxes, const Box& hole);

/// Cuts `box` into boxes of at most `limit` elements that follow each other in row-major order.
void for_each_slab(const Box& box, int64_t limit, const std::function<void(const Box&)>& visit);

/// The elements of a box, in row-major order, as contiguous runs of a dense buffer that holds a larger box.
class Runs {
 public:
  Runs() = default;
  Runs(const Box& part, const Box& buffer);

  int64_t size() const { return size_; }

  /// Calls `visit(position, offset, count)` for the part's elements from `begin` to `end`: `count` of them, starting
  /// with number `position`, lie at `offset` in the buffer.
  template <typename Visit>
  void for_each(int64_t begin, int64_t end, Visit&& visit) const {
    while (begin < end) {
      const int64_t run = begin / run_length_;
      int64_t skipped = begin - run * run_length_;
      int64_t offset = run_offset(run);
      // Runs along the innermost loop need no division.
      const Loop inner = loops_.empty() ? Loop{1, 0} : loops_.front();
      for (int64_t left = inner.count - run % inner.count; left > 0 && begin < end; --left) {
        const int64_t count = std::min(run_length_ - skipped, end - begin);
        visit(begin, offset + skipped, count);
        begin += count;
        offset += inner.stride;
        skipped = 0;
      }
    }
  }

 private:
  struct Loop {
    int64_t count;
    int64_t stride;
  };

  int64_t run_offset(int64_t run) const;

  int64_t size_ = 0;
  int64_t start_ = 0;
  int64_t run_length_ = 1;
  std::vector<Loop> loops_;  ///< Innermost first.
};

}  // namespace weft
