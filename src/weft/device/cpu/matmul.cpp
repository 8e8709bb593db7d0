// C is cut into one rectangle for each thread. The thread packs a block of B, which stays in its L2 cache, and passes
// strips of A over it. While one strip is multiplied, what the next strip needs and the next block's B are fetched from
// memory. A strip is one task, so a thread that is done helps with another's rectangle: cores that share their units
// with other work can differ in speed by half.
//
// Factors of bf16 go to the CPU's dot unit, or else are widened as they are packed. A C of bf16 is summed in an f32
// scratch, and rounded when its last block is done.
#include "weft/device/cpu/matmul.h"

#include <unistd.h>

#include <array>
#include <mutex>
#include <utility>

#include "weft/base/binned.h"
#include "weft/device/cpu/dot/dot_unit.h"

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
/// Of a strip once it is copied. An odd number of cache lines spreads its rows over the cache's sets.
constexpr int64_t widened_stride = row_major_depth + line_floats;
constexpr int64_t few_rows = 4;
static_assert(block_floats + (strip_rows + 8) * (transposed_depth + 16) <= MatmulScratch::floats);
static_assert(strip_rows * widened_stride <= MatmulScratch::strip_floats);

/// The sizes that a way of multiplying asks for. Depths and widths are multiples of their units.
struct Blocking {
  int64_t depth, depth_unit, width_unit, packed_elements, strip_rows;
  /// Null for the f32 micro-kernel.
  const DotUnit* dot_unit = nullptr;
  bool rounds_to_fp8 = false;
};

/// A smaller L2 cache gets narrower blocks.
int64_t fitting_block_floats() {
  static const int64_t cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return cache_bytes > 0 && cache_bytes < (1 << 20) ? row_major_depth * 128 : block_floats;
}

Blocking blocking_for(const Processor& cpu, const AnyGemm& p, Quantization quantization) {
  constexpr int64_t deep = 1536, shallow = 768;
  static_assert(dot_block * (deep / 2 + 16) <= MatmulScratch::strip_floats);
  // One row of a transposed A looks row-major, but under `exact` must be summed as it is among others.
  const bool is_row_major = p.a.row_major() && !(cpu.exact && p.a.row_stride == 1);
  Blocking blocking{is_row_major ? row_major_depth : transposed_depth, line_floats, cpu.simd.panel_width,
                    fitting_block_floats(), strip_rows};
  if (quantization == Quantization::int8) {
    // Scales and padding take up to a quarter of a block.
    return {p.k <= deep && is_row_major ? deep : shallow,
            quantized_depth,
            dot_block,
            3 * fitting_block_floats(),
            dot_block,
            cpu.int8_unit};
  }
  if (cpu.bf16_unit != nullptr && (p.a.data.is_bf16() || p.b.data.is_bf16())) {
    // A block that makes the whole sum writes C straight from registers. But it is narrow, so an A that has to be
    // packed is packed more often.
    blocking = {
        p.k <= deep && is_row_major ? deep : shallow, 32, dot_block, 2 * block_floats, dot_block, cpu.bf16_unit};
  }
  if (quantization == Quantization::fp8) {
    blocking.depth = 4 * quantized_depth;
    blocking.depth_unit = quantized_depth;
    blocking.rounds_to_fp8 = true;
  }
  return blocking;
}

/// How many of the rectangles lie one above another. A thread reads its rows of A, and both reads and packs its
/// columns of B. Neighbours in a row of C also take each other's lines, as the hardware fetches past their borders.
int64_t rectangles_down(const AnyGemm& p, int64_t threads) {
  const auto cost = [&](int64_t down) {
    return (down == threads ? 1 : 3) * ceil_div(p.m, down) + 2 * ceil_div(p.n, threads / down);
  };
  int64_t best = 1;
  for (int64_t down = 2; down <= threads; ++down) {
    if (threads % down == 0 && cost(down) <= cost(best)) best = down;
  }
  return best;
}

/// One of down × across parts of a matmul. The first is a largest one.
AnyGemm rectangle_of(const AnyGemm& p, int64_t down, int64_t across, int64_t index) {
  const auto row = [&](int64_t i) { return unit_split_point(p.m, line_floats, down, index / across + i); };
  const auto column = [&](int64_t i) { return unit_split_point(p.n, line_floats, across, index % across + i); };
  return p.part(row(0), row(1) - row(0), column(0), column(1) - column(0));
}

/// Cuts each rectangle along n and k into matmuls whose B fits the packing buffer, and along m if their sums would not
/// fit theirs. Those that share a C are adjacent. All rectangles have as many blocks and strips as the first, so some
/// may be empty.
class Blocks {
 public:
  Blocks(const AnyGemm& whole, int64_t threads, const Blocking& blocking)
      : whole_(whole),
        blocking_(blocking),
        down_(rectangles_down(whole, threads)),
        across_(threads / down_),
        deep_(ceil_div(whole.k, blocking.depth)) {
    const AnyGemm first = rectangle_of(whole, down_, across_, 0);
    // A shallow block is no wider than one of the transposed depth, which bounds a strip of C.
    const int64_t depth = std::max(transposed_depth, round_up(depth_point(1), blocking.dot_unit ? 64 : 1));
    wide_ = ceil_div(first.n, blocking.packed_elements / depth / blocking.width_unit * blocking.width_unit);
    strips_ = ceil_div(first.m, blocking.strip_rows);
    if (!sums_apart()) return;
    sums_stride_ = round_up(ceil_div(first.n, wide_), blocking.width_unit);
    tall_ = ceil_div(strips_, MatmulScratch::sum_floats / sums_stride_ / blocking.strip_rows);
    strips_ = ceil_div(strips_, tall_);
  }

  int64_t per_rectangle() const { return deep_ * wide_ * tall_; }
  int64_t strips() const { return strips_; }
  int64_t across() const { return across_; }
  const DotUnit* dot_unit() const { return blocking_.dot_unit; }
  bool rounds_to_fp8() const { return blocking_.rounds_to_fp8; }
  /// A dot unit rounds for itself, if one block makes the whole sum.
  bool sums_apart() const { return whole_.c.is_bf16() && (deep_ > 1 || dot_unit() == nullptr); }
  bool completes_sums(int64_t index) const { return index % deep_ == deep_ - 1; }
  int64_t first_column(int64_t rectangle_index) const {
    return unit_split_point(whole_.n, line_floats, across_, rectangle_index % across_);
  }

  /// The part of the whole matmul whose sums a block adds to.
  AnyGemm result_of(int64_t rectangle_index, int64_t index) const {
    const AnyGemm rectangle = rectangle_of(whole_, down_, across_, rectangle_index);
    const auto row = [&](int64_t i) {
      return unit_split_point(rectangle.m, blocking_.strip_rows, tall_, index / deep_ / wide_ + i);
    };
    const auto column = [&](int64_t i) {
      return unit_split_point(rectangle.n, blocking_.width_unit, wide_, index / deep_ % wide_ + i);
    };
    return rectangle.part(row(0), row(1) - row(0), column(0), column(1) - column(0));
  }

  /// Empty past the rectangle's last block. `sums` is the rectangle's scratch.
  AnyGemm at(int64_t rectangle_index, int64_t index, float* sums) const {
    if (index == per_rectangle()) return {};
    AnyGemm block = result_of(rectangle_index, index);
    if (sums_apart()) block = {block.m, block.n, block.k, block.a, block.b, nullptr, sums, sums_stride_};
    const int64_t start = depth_point(index % deep_);
    block.k = depth_point(index % deep_ + 1) - start;
    block.a = block.a.from(0, start);
    block.b = block.b.from(start, 0);
    if (start > 0) block.accum_input = block.c;
    return block;
  }

  int64_t strips_in(const AnyGemm& block) const { return block.n > 0 ? ceil_div(block.m, blocking_.strip_rows) : 0; }
  AnyGemm strip_of(const AnyGemm& block, int64_t index) const {
    const int64_t row = index * blocking_.strip_rows;
    return block.part(row, std::min(blocking_.strip_rows, block.m - row), 0, block.n);
  }

 private:
  int64_t depth_point(int64_t index) const { return unit_split_point(whole_.k, blocking_.depth_unit, deep_, index); }

  AnyGemm whole_;
  Blocking blocking_;
  int64_t down_, across_, deep_, wide_, strips_, tall_ = 1, sums_stride_ = 0;
};

/// What to fetch during one strip.
class Lookahead {
 public:
  std::span<const Region> regions() const { return {regions_.data(), size_}; }

  /// Adds one of `parts` equal parts of a matrix, in the order of memory.
  void add(AnyMatrix matrix, int64_t rows, int64_t columns, int64_t parts = 1, int64_t part = 0) {
    if (!matrix.row_major()) return add(matrix.transposed(), columns, rows, parts, part);
    if (size_ == regions_.size() || split_point(rows, parts, part) == split_point(rows, parts, part + 1)) return;
    const int64_t first = split_point(rows, parts, part), per_float = matrix.data.is_bf16() ? 2 : 1;
    regions_[size_++] = {static_cast<const float*>(matrix.from(first, 0).data.address()), matrix.row_stride / per_float,
                         split_point(rows, parts, part + 1) - first, ceil_div(columns, per_float)};
  }

  /// The hardware follows the rows of a row-major A by itself, if the micro-kernel reads them in place.
  void add_operands(const AnyGemm& strip, bool with_sums) {
    if (!strip.a.row_major() || strip.a.data.is_bf16()) add(strip.a, strip.m, strip.k);
    add_results(strip, with_sums);
  }

  void add_results(const AnyGemm& strip, bool with_sums = true) {
    if (strip.accum_input && strip.accum_input != strip.c) add({strip.accum_input, strip.c_stride}, strip.m, strip.n);
    if (with_sums) add({strip.c, strip.c_stride}, strip.m, strip.n);
  }

 private:
  std::array<Region, 9> regions_;
  size_t size_ = 0;
};

/// A copy of the rows in `scratch`, with fp8's precision.
AnyMatrix rounded_to_fp8(const Simd& simd, const AnyMatrix& from, int64_t rows, int64_t depth, Bf16* scratch) {
  simd.round_to_fp8(from, rows, depth, scratch);
  return {{scratch, DType::bf16}, depth};
}

void pack_block(const Simd& simd, const Blocks& blocks, const MatmulScratch& scratch) {
  AnyGemm block = scratch.block;
  if (blocks.rounds_to_fp8())
    block.b = rounded_to_fp8(simd, block.b.transposed(), block.n, block.k, scratch.rounded).transposed();
  if (blocks.dot_unit() == nullptr) return simd.pack_panels(block, scratch.buffer);
  blocks.dot_unit()->pack(simd, block.b.transposed(), block.n, block.k, Side::right, scratch.buffer);
}

/// `ahead` has what to fetch first.
void multiply_strip(const Simd& simd, const Blocks& blocks, const MatmulScratch& scratch, int64_t index,
                    Lookahead& ahead) {
  const AnyGemm &block = scratch.block, &next = scratch.next_block;
  const int64_t strips = blocks.strips_in(block), later = strips - 1 - index;
  if (later > 0 || next.n > 0) {
    ahead.add_operands(later > 0 ? blocks.strip_of(block, index + 1) : blocks.strip_of(next, 0),
                       blocks.dot_unit() != nullptr ? block.accum_input == block.c : !simd.fetches_sums);
  }
  const int64_t parts = std::min(fetching_strips, strips);
  if (next.n > 0 && later < parts) ahead.add(next.b, next.k, next.n, parts, parts - 1 - later);

  AnyGemm strip = blocks.strip_of(block, index);
  if (blocks.rounds_to_fp8()) strip.a = rounded_to_fp8(simd, strip.a, strip.m, strip.k, scratch.rounded);
  if (const DotUnit* unit = blocks.dot_unit()) {
    return multiply_dots(simd, *unit, strip, scratch.strip, scratch.buffer, ahead.regions());
  }
  strip.b = {scratch.buffer};
  // In place, each step of k would read another line of a transposed A. That pays only if a wide tile does much with
  // it, and not if the lines lie on different pages and compete for a few cache sets.
  const bool reads_badly = simd.panel_width <= line_floats || strip.a.column_stride >= page_floats;
  if (!strip.a.row_major() && (reads_badly || strip.a.data.is_bf16())) {
    return simd.multiply_gathered(strip, scratch.buffer + block_floats, ahead.regions());
  }
  if (strip.a.data.is_bf16()) {
    simd.copy(strip.a, strip.m, strip.k, scratch.strip, widened_stride);
    strip.a = {scratch.strip, widened_stride};
  }
  simd.multiply_panels(as_f32(strip), ahead.regions());
}

/// Multiplies a strip of the last block of its sums, and writes them out. Then runs the epilogue, if there is one, on
/// the whole units that this completes within the rectangle.
void finish_strip(const Simd& simd, const Blocks& blocks, const MatmulScratch& scratch, int64_t index,
                  const AnyGemm& whole, int64_t rectangle_column, const Epilogue* epilogue) {
  const AnyGemm strip = blocks.strip_of(scratch.result, index);
  const int64_t offset = epilogue != nullptr ? strip.c - epilogue->c : 0;
  Lookahead ahead;
  if (blocks.sums_apart()) ahead.add_results(strip);
  if (epilogue != nullptr) {
    for (const FloatsIn operand : epilogue->operands) ahead.add({operand + offset, whole.n}, strip.m, strip.n);
    if (epilogue->sums != nullptr)
      ahead.add({{epilogue->sums + offset, DType::f32}, 2 * whole.n}, strip.m, 2 * strip.n);
  }
  multiply_strip(simd, blocks, scratch, index, ahead);
  if (blocks.sums_apart())
    simd.write_sums(blocks.strip_of(scratch.block, index).c.f32(), scratch.block.c_stride, strip);
  if (epilogue == nullptr) return;
  const int64_t column = offset % whole.n, unit = epilogue->spans.unit;
  const int64_t begin = std::max(column / unit * unit, round_up(rectangle_column, unit));
  const int64_t end = (column + strip.n) / unit * unit;
  for (int64_t row = 0, start = offset - column; row < strip.m && begin < end; ++row, start += whole.n) {
    epilogue->spans.run(start + begin, start + end);
  }
}

/// The units that lie in two rectangles or more.
void finish_borders(Processor& cpu, const AnyGemm& p, const Blocks& blocks, const Epilogue& epilogue) {
  const SpanKernel& spans = epilogue.spans;
  const int64_t first = p.c - epilogue.c;
  const auto for_borders = [&](const auto& body) {
    for (int64_t rectangle = 1, done = 0; rectangle < blocks.across(); ++rectangle) {
      const int64_t border = blocks.first_column(rectangle), begin = border / spans.unit * spans.unit;
      if (begin == border || begin < done) continue;
      done = begin + spans.unit;
      body(begin, done);
    }
  };
  int64_t columns = 0;
  for_borders([&](int64_t begin, int64_t end) { columns += end - begin; });
  if (columns == 0) return;
  cpu.for_rows(p.m, columns, [&](int64_t row) {
    for_borders([&](int64_t begin, int64_t end) { spans.run(first + row * p.n + begin, first + row * p.n + end); });
  });
}

/// Packs a block, whose rectangle keeps its sums in `sums`.
void begin_block(const Simd& simd, const Blocks& blocks, int64_t rectangle, int64_t block, float* sums,
                 MatmulScratch& mine) {
  const AnyGemm packed = std::exchange(mine.block, blocks.at(rectangle, block, sums));
  mine.next_block = blocks.at(rectangle, block + 1, sums);
  mine.result = blocks.result_of(rectangle, block);
  // A thread that goes on to help with other rows often holds their B already.
  const bool is_packed =
      packed.m > 0 && packed.b.data == mine.block.b.data && packed.n == mine.block.n && packed.k == mine.block.k;
  if (mine.block.m > 0 && !is_packed) pack_block(simd, blocks, mine);
}

/// A strip of the block that `begin_block` has packed.
void run_strip(const Simd& simd, const Blocks& blocks, int64_t rectangle, int64_t block, int64_t strip,
               const MatmulScratch& mine, const AnyGemm& whole, const Epilogue* epilogue) {
  if (blocks.completes_sums(block)) {
    return finish_strip(simd, blocks, mine, strip, whole, blocks.first_column(rectangle), epilogue);
  }
  Lookahead ahead;
  multiply_strip(simd, blocks, mine, strip, ahead);
}

void multiply_packed(Processor& cpu, const AnyGemm& p, Quantization quantization, const Epilogue* epilogue) {
  const Blocks blocks(p, cpu.pool.size(), blocking_for(cpu, p, quantization));
  for (MatmulScratch& scratch : cpu.matmul_scratch) {
    scratch.block_id = -1;
    scratch.block.m = 0;
    for (std::atomic<int32_t>& done : scratch.strips_done) done.store(0, std::memory_order_relaxed);
  }
  cpu.pool.for_each(cpu.pool.size() * blocks.per_rectangle() * blocks.strips(), [&](int64_t task, int thread) {
    const int64_t id = task / blocks.strips();
    const int64_t rectangle = id / blocks.per_rectangle(), block = id % blocks.per_rectangle();
    MatmulScratch& mine = cpu.matmul_scratch[thread];
    if (std::exchange(mine.block_id, id) != id) {
      begin_block(cpu.simd, blocks, rectangle, block, cpu.matmul_scratch[rectangle].sums, mine);
    }
    // A strip adds to what the same strip of the block before it wrote. The pool hands a rectangle's strips out in
    // order, so any that this waits for are running.
    const int64_t strip = task % blocks.strips(), counters = std::ssize(mine.strips_done);
    std::atomic<int32_t>& done = cpu.matmul_scratch[rectangle].strips_done[strip % counters];
    while (done < block * ceil_div(blocks.strips() - strip % counters, counters)) std::this_thread::yield();
    if (strip < blocks.strips_in(mine.block)) run_strip(cpu.simd, blocks, rectangle, block, strip, mine, p, epilogue);
    ++done;
  });
  if (epilogue != nullptr) finish_borders(cpu, p, blocks, *epilogue);
}

void multiply_alone(const Processor& cpu, const AnyGemm& p, Quantization quantization, MatmulScratch& mine) {
  const Blocks blocks(p, 1, blocking_for(cpu, p, quantization));
  mine.block.m = 0;
  for (int64_t block = 0; block < blocks.per_rectangle(); ++block) {
    begin_block(cpu.simd, blocks, 0, block, mine.sums, mine);
    for (int64_t strip = 0; strip < blocks.strips_in(mine.block); ++strip) {
      run_strip(cpu.simd, blocks, 0, block, strip, mine, p, nullptr);
    }
  }
}

/// Sums in f32 in the thread's scratch, so that C is rounded once.
void multiply_few_bf16_rows(const Simd& simd, const AnyGemm& whole, float* sums) {
  constexpr int64_t most_columns = MatmulScratch::sum_floats / few_rows;
  const auto narrow = [](const AnyMatrix& m) {
    return MatrixOf<const Bf16*>{m.data.bf16(), m.row_stride, m.column_stride};
  };
  for (int64_t column = 0; column < whole.n; column += most_columns) {
    const AnyGemm p = whole.part(0, whole.m, column, std::min(most_columns, whole.n - column));
    const int64_t stride = round_up(p.n, line_floats);
    simd.multiply_few_bf16_rows({p.m, p.n, p.k, narrow(p.a), narrow(p.b), nullptr, sums, stride});
    simd.write_sums(sums, stride, p);
  }
}

void multiply_unpacked(Processor& cpu, const AnyGemm& p) {
  cpu.pool.for_each(cpu.pool.size(), [&](int64_t task, int thread) {
    const AnyGemm part = rectangle_of(p, 1, cpu.pool.size(), task);
    if (p.b.data.is_bf16()) return multiply_few_bf16_rows(cpu.simd, part, cpu.matmul_scratch[thread].sums);
    cpu.simd.multiply_few_rows(as_f32(part));
  });
}

void write_empty_sums(Processor& cpu, const AnyGemm& p) {
  if (p.accum_input == p.c) return;
  cpu.for_rows(p.m, p.n, [&](int64_t row) {
    const AnyGemm part = p.part(row, 1, 0, p.n);
    convert(cpu.simd, part.accum_input, part.c, p.n);
  });
}

bool is_packed(const Processor& cpu, const AnyGemm& p, Quantization quantization) {
  const bool has_one_type = p.a.data.is_bf16() ? p.b.data.is_bf16() : !p.b.data.is_bf16() && !p.c.is_bf16();
  const bool has_few_rows = !cpu.exact && has_one_type && quantization == Quantization::none && p.m <= few_rows &&
                            (p.a.row_major() || p.b.row_major());
  return p.m > 0 && p.n > 0 && p.k > 0 && !has_few_rows;
}

}  // namespace

void matmul(Processor& cpu, const AnyGemm& p, Quantization quantization, const Epilogue* epilogue) {
  if (p.m == 0 || p.n == 0) return;
  if (is_packed(cpu, p, quantization)) return multiply_packed(cpu, p, quantization, epilogue);
  p.k == 0 ? write_empty_sums(cpu, p) : multiply_unpacked(cpu, p);
  if (epilogue != nullptr) epilogue->spans.run_all(cpu, p.c - epilogue->c, p.m * p.n);
}

void matmul_each(Processor& cpu, int64_t count, const std::function<AnyGemm(int64_t)>& gemm_at,
                 Quantization quantization) {
  const int64_t threads = cpu.pool.size();
  const auto goes_alone = [&](const AnyGemm& p) { return count >= 2 * threads && is_packed(cpu, p, quantization); };
  int64_t work_left = 0;
  for (int64_t index = 0; index < count; ++index) {
    const AnyGemm p = gemm_at(index);
    if (goes_alone(p)) {
      work_left += p.m * p.n * p.k;
    } else {
      matmul(cpu, p, quantization);
    }
  }
  if (work_left == 0) return;

  // A thread takes at most its share of what is left, so the last pieces are short and all finish together.
  std::mutex mutex;
  int64_t next = 0;
  AnyGemm rest;
  const auto take = [&] {
    const std::scoped_lock lock(mutex);
    if (work_left == 0) return AnyGemm{};
    while (rest.m == 0) {
      if (const AnyGemm p = gemm_at(next++); goes_alone(p)) rest = p;
    }
    const int64_t row_work = rest.n * rest.k;
    const int64_t rows = std::min(rest.m, round_up(ceil_div(work_left, threads * row_work), strip_rows));
    work_left -= rows * row_work;
    const AnyGemm piece = rest.part(0, rows, 0, rest.n);
    rest = rest.part(rows, rest.m - rows, 0, rest.n);
    return piece;
  };
  cpu.pool.for_each(threads, [&](int64_t, int thread) {
    for (AnyGemm piece = take(); piece.m > 0; piece = take())
      multiply_alone(cpu, piece, quantization, cpu.matmul_scratch[thread]);
  });
}

}  // namespace weft
