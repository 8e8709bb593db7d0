// Each thread takes one rectangle of C. It packs a block of B, which stays in its L2 cache, and passes strips of A over
// it. While one strip is multiplied, what the next strip needs and the next block's B are fetched from memory.
#include "weft/device/cpu/matmul.h"

#include <array>

namespace weft {
namespace {

constexpr int64_t line_floats = 16;
/// The most steps of k that are summed before adding to C. Alone of these constants, they change the result's bits.
/// A deep block touches C seldom. A transposed A is copied again for each block, so its blocks are shallow and wide.
constexpr int64_t row_major_depth = 576, transposed_depth = 192;
/// 432 KiB: a packed block and the unpacked next one fit in a 1 MiB L2 cache.
constexpr int64_t block_floats = row_major_depth * 192;
/// Whole cache lines of a transposed A.
constexpr int64_t strip_rows = 64;
/// The next block of B is fetched during this many strips, late enough that it is still cached when it is packed.
constexpr int64_t fetching_strips = 3;
/// Of a transposed strip once it is copied. An odd number of cache lines spreads its rows over the cache's sets.
constexpr int64_t strip_stride = transposed_depth + line_floats;
constexpr int64_t few_rows = 4;
static_assert(block_floats + strip_rows * strip_stride <= Processor::packing_floats);

/// The part of a product that gives m × n elements of C, starting at (row, column).
Product part_of(const Product& p, int64_t row, int64_t m, int64_t column, int64_t n) {
  const int64_t offset = row * p.c_stride + column;
  const float* addend = p.addend ? p.addend + offset : nullptr;
  return {m, n, p.k, p.a.from(row, 0), p.b.from(0, column), addend, p.c + offset, p.c_stride};
}

Product strip_of(const Product& block, int64_t index) {
  return part_of(block, index * strip_rows, std::min(strip_rows, block.m - index * strip_rows), 0, block.n);
}

/// A product cut along n and k into products whose B fits the packing buffer. Those that share a C are adjacent.
class Blocks {
 public:
  Blocks(const Product& whole, int64_t panel_width)
      : whole_(whole),
        panel_width_(panel_width),
        deep_(ceil_div(whole.k, whole.a.row_major() ? row_major_depth : transposed_depth)) {
    // A shallow block is no wider than one of the transposed depth, which bounds a strip of C.
    const int64_t depth = std::max(transposed_depth, depth_point(1));
    wide_ = ceil_div(whole.n, block_floats / depth / panel_width * panel_width);
  }

  int64_t size() const { return deep_ * wide_; }

  Product operator[](int64_t index) const {
    const int64_t column = width_point(index / deep_), start = depth_point(index % deep_);
    Product block = part_of(whole_, 0, whole_.m, column, width_point(index / deep_ + 1) - column);
    block.k = depth_point(index % deep_ + 1) - start;
    block.a = block.a.from(0, start);
    block.b = block.b.from(start, 0);
    if (start > 0) block.addend = block.c;
    return block;
  }

 private:
  int64_t depth_point(int64_t index) const { return unit_split_point(whole_.k, line_floats, deep_, index); }
  int64_t width_point(int64_t index) const { return unit_split_point(whole_.n, panel_width_, wide_, index); }

  Product whole_;
  int64_t panel_width_, deep_, wide_;
};

/// What to fetch during one strip.
class Lookahead {
 public:
  std::span<const Region> regions() const { return {regions_.data(), size_}; }

  /// Adds one of `parts` equal parts of a matrix, in the order of memory.
  void add(Matrix matrix, int64_t rows, int64_t columns, int64_t parts = 1, int64_t part = 0) {
    if (!matrix.row_major()) return add(matrix.transposed(), columns, rows, parts, part);
    const int64_t first = split_point(rows, parts, part);
    regions_[size_++] = {matrix.from(first, 0).data, matrix.row_stride, split_point(rows, parts, part + 1) - first,
                         columns};
  }

  /// The hardware follows the rows of a row-major A by itself.
  void add_operands(const Product& strip) {
    if (!strip.a.row_major()) add(strip.a, strip.m, strip.k);
    if (strip.addend && strip.addend != strip.c) add({strip.addend, strip.c_stride}, strip.m, strip.n);
    add({strip.c, strip.c_stride}, strip.m, strip.n);
  }

 private:
  std::array<Region, 4> regions_;
  size_t size_ = 0;
};

/// `next` is the block that follows, if any.
void multiply_block(const Simd& simd, const Product& block, const Product* next, float* buffer) {
  simd.pack_panels(block, buffer);
  const int64_t strips = ceil_div(block.m, strip_rows);
  const int64_t parts = std::min(fetching_strips, strips);
  for (int64_t index = 0; index < strips; ++index) {
    Lookahead ahead;
    const int64_t later = strips - 1 - index;
    if (later > 0 || next) ahead.add_operands(later > 0 ? strip_of(block, index + 1) : strip_of(*next, 0));
    if (next && later < parts) ahead.add(next->b, next->k, next->n, parts, parts - 1 - later);

    Product strip = strip_of(block, index);
    strip.b = {buffer};
    if (!strip.a.row_major()) {
      // In place, each step of k would read a distant cache line, and those lines would compete for a few sets.
      simd.copy(strip.a, strip.m, strip.k, buffer + block_floats, strip_stride);
      strip.a = {buffer + block_floats, strip_stride};
    }
    simd.multiply_panels(strip, ahead.regions());
  }
}

void multiply_rectangle(const Simd& simd, const Product& rectangle, float* buffer) {
  const Blocks blocks(rectangle, simd.panel_width);
  for (int64_t index = 0; index + 1 < blocks.size(); ++index) {
    const Product next = blocks[index + 1];
    multiply_block(simd, blocks[index], &next, buffer);
  }
  multiply_block(simd, blocks[blocks.size() - 1], nullptr, buffer);
}

/// How many of the threads' rectangles lie one above another. A thread reads its rows of A, and both reads and packs
/// its columns of B.
int64_t rectangles_down(const Product& p, int64_t threads) {
  const auto cost = [&](int64_t down) { return ceil_div(p.m, down) + 2 * ceil_div(p.n, threads / down); };
  int64_t best = 1;
  for (int64_t down = 2; down <= threads; ++down) {
    if (threads % down == 0 && cost(down) <= cost(best)) best = down;
  }
  return best;
}

void write_empty_sums(Processor& cpu, const Product& p) {
  if (p.addend == p.c) return;
  cpu.for_rows(p.m, p.n, [&](int64_t row) {
    const Product part = part_of(p, row, 1, 0, p.n);
    p.addend ? std::copy_n(part.addend, p.n, part.c) : std::fill_n(part.c, p.n, 0.0f);
  });
}

}  // namespace

void matmul(Processor& cpu, const Product& p) {
  if (p.m == 0 || p.n == 0) return;
  if (p.k == 0) return write_empty_sums(cpu, p);
  const bool unpacked = p.m <= few_rows && (p.a.row_major() || p.b.row_major());
  const int64_t threads = cpu.pool.size();
  const int64_t down = unpacked ? 1 : rectangles_down(p, threads), across = threads / down;
  cpu.pool.for_each(threads, [&](int64_t task, int thread) {
    const int64_t row = unit_split_point(p.m, line_floats, down, task / across);
    const int64_t column = unit_split_point(p.n, line_floats, across, task % across);
    const int64_t m = unit_split_point(p.m, line_floats, down, task / across + 1) - row;
    const int64_t n = unit_split_point(p.n, line_floats, across, task % across + 1) - column;
    if (m == 0 || n == 0) return;
    const Product rectangle = part_of(p, row, m, column, n);
    unpacked ? cpu.simd.multiply_few_rows(rectangle)
             : multiply_rectangle(cpu.simd, rectangle, cpu.packing_buffer(thread));
  });
}

}  // namespace weft
