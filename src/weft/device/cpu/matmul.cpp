// C is cut into one rectangle for each thread. The thread packs a block of B, which stays in its L2 cache, and passes
// strips of A over it. While one strip is multiplied, what the next strip needs and the next block's B are fetched from
// memory. A strip is one task, so a thread that is done helps with another's rectangle: cores that share their units
// with other work can differ in speed by half.
#include "weft/device/cpu/matmul.h"

#include <array>
#include <utility>

namespace weft {
namespace {

constexpr int64_t line_floats = 16, page_floats = 1024;
/// The most steps of k that are summed before adding to C. Alone of these constants, they change the result's bits.
/// A deep block touches C seldom. A transposed A costs a cache line a step, so its blocks are shallow and wide.
constexpr int64_t row_major_depth = 576, transposed_depth = 192;
/// 432 KiB: a packed block and the unpacked next one fit in a 1 MiB L2 cache.
constexpr int64_t block_floats = row_major_depth * 192;
/// Whole register tiles, and whole cache lines of a transposed A.
constexpr int64_t strip_rows = 48;
/// The next block of B is fetched during this many strips, late enough that it is still cached when it is packed.
constexpr int64_t fetching_strips = 4;
/// Of a transposed strip once it is copied. An odd number of cache lines spreads its rows over the cache's sets.
constexpr int64_t strip_stride = transposed_depth + line_floats;
constexpr int64_t few_rows = 4;
static_assert(block_floats + strip_rows * strip_stride <= MatmulScratch::floats);

/// The part of a product that gives m × n elements of C, starting at (row, column).
Product part_of(const Product& p, int64_t row, int64_t m, int64_t column, int64_t n) {
  const int64_t offset = row * p.c_stride + column;
  const float* addend = p.addend ? p.addend + offset : nullptr;
  return {m, n, p.k, p.a.from(row, 0), p.b.from(0, column), addend, p.c + offset, p.c_stride};
}

Product strip_of(const Product& block, int64_t index) {
  return part_of(block, index * strip_rows, std::min(strip_rows, block.m - index * strip_rows), 0, block.n);
}

/// How many of the rectangles lie one above another. A thread reads its rows of A, and both reads and packs its
/// columns of B.
int64_t rectangles_down(const Product& p, int64_t threads) {
  const auto cost = [&](int64_t down) { return ceil_div(p.m, down) + 2 * ceil_div(p.n, threads / down); };
  int64_t best = 1;
  for (int64_t down = 2; down <= threads; ++down) {
    if (threads % down == 0 && cost(down) <= cost(best)) best = down;
  }
  return best;
}

/// One of down × across parts of a product. The first is a largest one.
Product rectangle_of(const Product& p, int64_t down, int64_t across, int64_t index) {
  const auto row = [&](int64_t i) { return unit_split_point(p.m, line_floats, down, index / across + i); };
  const auto column = [&](int64_t i) { return unit_split_point(p.n, line_floats, across, index % across + i); };
  return part_of(p, row(0), row(1) - row(0), column(0), column(1) - column(0));
}

/// Cuts each rectangle along n and k into products whose B fits the packing buffer. Those that share a C are adjacent.
/// All rectangles have as many blocks and strips as the first, so some may be empty.
class Blocks {
 public:
  Blocks(const Product& whole, int64_t threads, int64_t panel_width)
      : whole_(whole),
        panel_width_(panel_width),
        down_(rectangles_down(whole, threads)),
        across_(threads / down_),
        deep_(ceil_div(whole.k, whole.a.row_major() ? row_major_depth : transposed_depth)) {
    const Product first = rectangle_of(whole, down_, across_, 0);
    // A shallow block is no wider than one of the transposed depth, which bounds a strip of C.
    const int64_t depth = std::max(transposed_depth, depth_point(1));
    wide_ = ceil_div(first.n, block_floats / depth / panel_width * panel_width);
    strips_ = ceil_div(first.m, strip_rows);
  }

  int64_t per_rectangle() const { return deep_ * wide_; }
  int64_t strips() const { return strips_; }
  int64_t across() const { return across_; }
  bool completes_sums(int64_t index) const { return index % deep_ == deep_ - 1; }
  int64_t first_column(int64_t rectangle_index) const {
    return unit_split_point(whole_.n, line_floats, across_, rectangle_index % across_);
  }

  /// Empty past the rectangle's last block.
  Product at(int64_t rectangle_index, int64_t index) const {
    if (index == per_rectangle()) return {};
    const Product rectangle = rectangle_of(whole_, down_, across_, rectangle_index);
    const auto column = [&](int64_t i) {
      return unit_split_point(rectangle.n, panel_width_, wide_, index / deep_ + i);
    };
    Product block = part_of(rectangle, 0, rectangle.m, column(0), column(1) - column(0));
    const int64_t start = depth_point(index % deep_);
    block.k = depth_point(index % deep_ + 1) - start;
    block.a = block.a.from(0, start);
    block.b = block.b.from(start, 0);
    if (start > 0) block.addend = block.c;
    return block;
  }

 private:
  int64_t depth_point(int64_t index) const { return unit_split_point(whole_.k, line_floats, deep_, index); }

  Product whole_;
  int64_t panel_width_, down_, across_, deep_, wide_, strips_;
};

/// What to fetch during one strip.
class Lookahead {
 public:
  std::span<const Region> regions() const { return {regions_.data(), size_}; }

  /// Adds one of `parts` equal parts of a matrix, in the order of memory.
  void add(Matrix matrix, int64_t rows, int64_t columns, int64_t parts = 1, int64_t part = 0) {
    if (!matrix.row_major()) return add(matrix.transposed(), columns, rows, parts, part);
    if (size_ == regions_.size()) return;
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
  std::array<Region, 7> regions_;
  size_t size_ = 0;
};

/// `ahead` has what to fetch first.
void multiply_strip(const Simd& simd, const MatmulScratch& scratch, int64_t index, Lookahead& ahead) {
  const Product &block = scratch.block, &next = scratch.next_block;
  const int64_t strips = ceil_div(block.m, strip_rows), later = strips - 1 - index;
  if (later > 0 || next.n > 0) ahead.add_operands(later > 0 ? strip_of(block, index + 1) : strip_of(next, 0));
  const int64_t parts = std::min(fetching_strips, strips);
  if (next.n > 0 && later < parts) ahead.add(next.b, next.k, next.n, parts, parts - 1 - later);

  Product strip = strip_of(block, index);
  strip.b = {scratch.buffer};
  // In place, each step of k would read another line of a transposed A. That pays only if a wide tile does much with
  // it, and not if the lines lie on different pages and compete for a few cache sets.
  if (!strip.a.row_major() && (simd.panel_width <= line_floats || strip.a.column_stride >= page_floats)) {
    simd.copy(strip.a, strip.m, strip.k, scratch.buffer + block_floats, strip_stride);
    strip.a = {scratch.buffer + block_floats, strip_stride};
  }
  simd.multiply_panels(strip, ahead.regions());
}

/// Multiplies a strip and runs the epilogue on the whole units that it completes within its rectangle.
void finish_strip(const Simd& simd, const MatmulScratch& scratch, int64_t index, const Product& whole,
                  int64_t rectangle_column, const Epilogue& epilogue) {
  const Product strip = strip_of(scratch.block, index);
  const int64_t offset = strip.c - whole.c, column = offset % whole.n, unit = epilogue.spans.unit;
  Lookahead ahead;
  for (const float* operand : epilogue.operands) ahead.add({operand + offset, whole.n}, strip.m, strip.n);
  multiply_strip(simd, scratch, index, ahead);
  const int64_t begin = std::max(column / unit * unit, round_up(rectangle_column, unit));
  const int64_t end = (column + strip.n) / unit * unit;
  for (int64_t row = 0, start = offset - column; row < strip.m && begin < end; ++row, start += whole.n) {
    epilogue.spans.run(start + begin, start + end);
  }
}

/// The units that lie in two rectangles or more.
void finish_borders(Processor& cpu, const Product& p, const Blocks& blocks, const SpanKernel& spans) {
  for (int64_t rectangle = 1, done = 0; rectangle < blocks.across(); ++rectangle) {
    const int64_t border = blocks.first_column(rectangle), begin = border / spans.unit * spans.unit;
    if (begin == border || begin < done) continue;
    done = begin + spans.unit;
    cpu.for_rows(p.m, spans.unit, [&](int64_t row) { spans.run(row * p.n + begin, row * p.n + done); });
  }
}

void multiply_packed(Processor& cpu, const Product& p, const Epilogue* epilogue) {
  const Blocks blocks(p, cpu.pool.size(), cpu.simd.panel_width);
  for (MatmulScratch& scratch : cpu.matmul_scratch) {
    scratch.block_id = -1;
    scratch.strips_done.store(0, std::memory_order_relaxed);
  }
  cpu.pool.for_each(cpu.pool.size() * blocks.per_rectangle() * blocks.strips(), [&](int64_t task, int thread) {
    const int64_t id = task / blocks.strips();
    const int64_t rectangle = id / blocks.per_rectangle(), block = id % blocks.per_rectangle();
    MatmulScratch& mine = cpu.matmul_scratch[thread];
    if (std::exchange(mine.block_id, id) != id) {
      mine.block = blocks.at(rectangle, block);
      mine.next_block = blocks.at(rectangle, block + 1);
      if (mine.block.m > 0) cpu.simd.pack_panels(mine.block, mine.buffer);
    }
    // A block adds to what the one before it wrote. The pool hands a rectangle's strips out in order, so any that this
    // waits for are running.
    std::atomic<int64_t>& done = cpu.matmul_scratch[rectangle].strips_done;
    while (done < block * blocks.strips()) std::this_thread::yield();
    if (const int64_t strip = task % blocks.strips(); strip * strip_rows < mine.block.m && mine.block.n > 0) {
      if (epilogue != nullptr && blocks.completes_sums(block)) {
        finish_strip(cpu.simd, mine, strip, p, blocks.first_column(rectangle), *epilogue);
      } else {
        Lookahead ahead;
        multiply_strip(cpu.simd, mine, strip, ahead);
      }
    }
    ++done;
  });
  if (epilogue != nullptr) finish_borders(cpu, p, blocks, epilogue->spans);
}

void multiply_unpacked(Processor& cpu, const Product& p) {
  cpu.pool.for_each(cpu.pool.size(),
                    [&](int64_t task, int) { cpu.simd.multiply_few_rows(rectangle_of(p, 1, cpu.pool.size(), task)); });
}

void write_empty_sums(Processor& cpu, const Product& p) {
  if (p.addend == p.c) return;
  cpu.for_rows(p.m, p.n, [&](int64_t row) {
    const Product part = part_of(p, row, 1, 0, p.n);
    p.addend ? std::copy_n(part.addend, p.n, part.c) : std::fill_n(part.c, p.n, 0.0f);
  });
}

}  // namespace

void matmul(Processor& cpu, const Product& p, const Epilogue* epilogue) {
  if (p.m == 0 || p.n == 0) return;
  const bool has_few_rows = p.m <= few_rows && (p.a.row_major() || p.b.row_major());
  if (p.k > 0 && !has_few_rows) return multiply_packed(cpu, p, epilogue);
  p.k == 0 ? write_empty_sums(cpu, p) : multiply_unpacked(cpu, p);
  if (epilogue != nullptr) epilogue->spans.run_all(cpu);
}

}  // namespace weft
