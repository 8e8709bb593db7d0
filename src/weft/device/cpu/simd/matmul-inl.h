// The matmul micro-kernel, which attention and the loss use too.
#if defined(WEFT_SIMD_MATMUL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_MATMUL_INL
#undef WEFT_SIMD_MATMUL_INL
#else
#define WEFT_SIMD_MATMUL_INL
#endif

#include <array>
#include <utility>

#include "weft/base/shape.h"
#include "weft/device/cpu/simd/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

// A tile of C, one row of B and one element of A must fit in the vector registers: 28 of 32, or 15 of 16.
constexpr bool many_registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;
constexpr int tile_rows = many_registers ? 8 : 6;
constexpr int half_tile = tile_rows / 2;
constexpr int tile_vectors = many_registers ? 3 : 2;
constexpr int64_t panel_width = tile_vectors * lanes;
/// Steps of k in one turn of the inner loop.
constexpr int turn_steps = 4;
/// A turn prefetches two cache lines.
constexpr int64_t turn_floats = 32;

/// Hides where a pointer came from. Otherwise GCC prepares every address of an unrolled loop, and spills them.
template <typename T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// sums += a · b, for one row of a tile.
template <int vectors>
HWY_INLINE void add_scaled_row(const float& a, const Vec (&b)[vectors], Vec (&sums)[vectors],
                               [[maybe_unused]] bool from_memory) {
  WEFT_UNROLLED for (int j = 0; j < vectors; ++j) {
#if HWY_TARGET == HWY_AVX3
    // Instruction slots are what is scarce when another hardware thread shares the core. Broadcasting from memory
    // saves one at the cost of loads, and naming the instruction keeps GCC from moving sums between registers.
    if (from_memory) {
      asm("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sums[j].raw) : "v"(b[j].raw), "m"(a));
    } else {
      asm("vfmadd231ps %2, %1, %0" : "+v"(sums[j].raw) : "v"(b[j].raw), "v"(splat(a).raw));
    }
#else
    sums[j] = hn::MulAdd(splat(a), b[j], sums[j]);
#endif
  }
}

/// A tile's rows of a row-major A. With a pointer for each half of them, x86 addresses them with no arithmetic.
template <int rows>
class RowMajorRows {
 public:
  HWY_INLINE explicit RowMajorRows(const Matrix& a) : stride_(a.row_stride) {
    WEFT_UNROLLED for (int i = 0; i < rows; i += half_tile) halves_[i / half_tile] = opaque(a.from(i, 0).data);
  }
  HWY_INLINE const float& operator[](int i) const { return halves_[i / half_tile][i % half_tile * stride_ + step_]; }
  HWY_INLINE void step() { ++step_; }
  HWY_INLINE void end_turn() {
    WEFT_UNROLLED for (int i = 0; i < rows; i += half_tile) halves_[i / half_tile] =
        opaque(halves_[i / half_tile] + step_);
    step_ = 0;
  }

 private:
  const float* halves_[2] = {};
  int64_t stride_, step_ = 0;
};

/// The same for a transposed A.
class AdjacentRows {
 public:
  HWY_INLINE explicit AdjacentRows(const Matrix& a) : first_(a.data), stride_(a.column_stride) {}
  HWY_INLINE const float& operator[](int i) const { return first_[i]; }
  HWY_INLINE void step() { first_ = opaque(first_ + stride_); }
  HWY_INLINE void end_turn() {}

 private:
  const float* first_;
  int64_t stride_;
};

/// A part of C in registers. Each element is summed in the order of k whatever the tile's size, so it does not matter
/// where threads and blocks cut C.
template <int rows, int vectors>
struct Tile {
  Vec sums[rows][vectors];

  HWY_INLINE void clear() {
    WEFT_UNROLLED for (int i = 0; i < rows; ++i) {
      WEFT_UNROLLED for (int j = 0; j < vectors; ++j) sums[i][j] = zero();
    }
  }

  /// Takes `steps` steps of k.
  template <int steps, typename Rows>
  HWY_INLINE void accumulate(Rows& a, const float* b, int64_t b_stride) {
    WEFT_UNROLLED for (int step = 0; step < steps; ++step, a.step()) {
      Vec b_row[vectors];
      WEFT_UNROLLED for (int j = 0; j < vectors; ++j) b_row[j] = load(b + step * b_stride + j * lanes);
      WEFT_UNROLLED for (int i = 0; i < rows; ++i) add_scaled_row(a[i], b_row, sums[i], i % half_tile == 0);
    }
    a.end_turn();
  }

  HWY_INLINE void write(bool adds, const float* addend, float* c, int64_t stride, int64_t last_count) {
    WEFT_UNROLLED for (int i = 0; i < rows; ++i) {
      WEFT_UNROLLED for (int j = 0; j < vectors; ++j) {
        const Chunk at{j * lanes, j + 1 < vectors ? lanes : last_count};
        at.put(c, adds ? sums[i][j] + at(addend) : sums[i][j]);
      }
      c = opaque(c + stride);
      if (adds) addend = opaque(addend + stride);
    }
  }
};

/// Walks through a region, one turn at a time.
class Prefetcher {
 public:
  HWY_INLINE explicit Prefetcher(const Region& region)
      : region_(region), next_(region.data), rows_(region.rows), row_end_(rows_ > 0 ? next_ + region.columns : next_) {}

  HWY_INLINE void advance() {
    if (next_ >= row_end_) {
      if (rows_ <= 1) return;
      --rows_;
      row_end_ += region_.stride;
      next_ = row_end_ - region_.columns;
    }
    __builtin_prefetch(next_, 0, 2);
    __builtin_prefetch(next_ + turn_floats / 2, 0, 2);
    next_ += turn_floats;
  }

 private:
  const Region& region_;
  const float* next_;
  int64_t rows_;
  const float* row_end_;
};

/// How a tile's operands lie in memory, and the most vectors in one of its rows.
template <bool a_row_major_, int64_t b_stride_, int widest_>
struct Form {
  static constexpr bool a_row_major = a_row_major_;
  static constexpr int64_t b_stride = b_stride_;
  static constexpr int widest = widest_;
  static constexpr bool packed = b_stride == panel_width;
};

/// The tile of C at (row, column), from the columns of B that start at `b`.
template <typename F, int rows, int vectors>
void multiply_tile(const Product& p, int64_t row, int64_t column, const float* b, const Region& ahead) {
  std::conditional_t<F::a_row_major, RowMajorRows<rows>, AdjacentRows> a(p.a.from(row, 0));
  Tile<rows, vectors> tile;
  tile.clear();
  const float* const end = b + p.k * F::b_stride;
  if constexpr (rows == tile_rows) {
    Prefetcher prefetcher(ahead);
    for (const float* turns_end = end - p.k % turn_steps * F::b_stride; b != turns_end; b += turn_steps * F::b_stride) {
      if (F::packed) prefetcher.advance();
      tile.template accumulate<turn_steps>(a, b, F::b_stride);
    }
  }
  for (; b != end; b += F::b_stride) tile.template accumulate<1>(a, b, F::b_stride);

  const int64_t offset = row * p.c_stride + column;
  const int64_t last_count = p.n - column - (vectors - 1) * lanes;
  const float* const addend = p.addend ? p.addend + offset : nullptr;
  // Three calls, so that the two common ones have no branches.
  if (last_count < lanes) return tile.write(addend != nullptr, addend, p.c + offset, p.c_stride, last_count);
  if (addend) return tile.write(true, addend, p.c + offset, p.c_stride, lanes);
  tile.write(false, addend, p.c + offset, p.c_stride, lanes);
}

/// The width of the next panel. Tiles one vector wide are slow, so four vectors are cut as two and two.
HWY_INLINE int64_t next_width(int64_t columns_left, int widest) {
  return std::min(columns_left, (ceil_div(columns_left, lanes) == 4 ? 2 : widest) * lanes);
}

/// Deals regions out to tiles, in runs of whole rows that spread them over all the tiles.
class RegionDealer {
 public:
  RegionDealer(std::span<const Region> regions, int64_t tiles, int64_t tile_turns) : regions_(regions) {
    int64_t turns = 0;
    for (const Region& region : regions) turns += region.rows * row_turns(region);
    share_ = turns == 0 ? 0 : std::min(tile_turns, ceil_div(turns, std::max<int64_t>(1, tiles - std::ssize(regions))));
  }

  HWY_INLINE Region next() {
    if (left_.rows == 0) {
      if (regions_.empty()) return {};
      left_ = regions_.front();
      regions_ = regions_.subspan(1);
      run_ = ceil_div(share_, row_turns(left_));
    }
    Region run = left_;
    run.rows = std::min(run_, left_.rows);
    left_.data += run.rows * left_.stride;
    left_.rows -= run.rows;
    return run;
  }

 private:
  static int64_t row_turns(const Region& region) { return ceil_div(region.columns, turn_floats); }

  std::span<const Region> regions_;
  Region left_;
  int64_t share_ = 0, run_ = 0;
};

/// Covers as many rows from `row` on as tiles of this height can, and the rest with lower ones.
template <typename F, int rows = tile_rows>
void multiply_rows(const Product& p, int64_t row, RegionDealer& ahead) {
  for (; row + rows <= p.m; row += rows) {
    const float* b = p.b.data;
    for (int64_t column = 0; column < p.n;) {
      const int64_t width = next_width(p.n - column, F::widest);
      const auto tile = width > 2 * lanes ? multiply_tile<F, rows, F::widest>
                        : width > lanes   ? multiply_tile<F, rows, 2>
                                          : multiply_tile<F, rows, 1>;
      tile(p, row, column, b, ahead.next());
      column += width;
      b += F::packed ? p.k * panel_width : width;
    }
  }
  if constexpr (rows > 1) multiply_rows<F, rows == tile_rows ? 4 : rows / 2>(p, row, ahead);
}

inline void multiply_panels(const Product& p, std::span<const Region> ahead) {
  RegionDealer dealer(ahead, p.m / tile_rows * ceil_div(p.n, panel_width), p.k / turn_steps);
  multiply_rows<Form<true, panel_width, tile_vectors>>(p, 0, dealer);
}

inline void multiply_query_tile(const Product& p) {
  RegionDealer nothing({}, 0, 0);
  if (p.a.row_major()) return multiply_rows<Form<true, query_tile, 2>>(p, 0, nothing);
  multiply_rows<Form<false, query_tile, 2>>(p, 0, nothing);
}

/// Reads B in about the order of memory, since the first block of a product has not been fetched ahead.
inline void pack_panels(const Product& p, float* panels) {
  const int64_t band = p.b.row_major() ? 8 : p.k;
  for (int64_t row = 0; row < p.k; row += band) {
    float* panel = panels + row * panel_width;
    for (int64_t column = 0, width = 0; column < p.n; column += width, panel += p.k * panel_width) {
      width = next_width(p.n - column, tile_vectors);
      copy(p.b.from(row, column), std::min(band, p.k - row), width, panel, panel_width);
    }
  }
}

inline double dot(const float* a, const float* b, int64_t n) {
  return sum_chunks(n, [&](Chunk at) WEFT_LAMBDA {
    at.fetch_ahead(b);
    return at(a) * at(b);
  });
}

/// For a transposed B, whose columns are contiguous.
inline void multiply_by_dots(const Product& p) {
  for (int64_t column = 0; column < p.n; ++column) {
    for (int64_t row = 0; row < p.m; ++row) {
      const int64_t at = row * p.c_stride + column;
      const auto sum = static_cast<float>(dot(p.a.from(row, 0).data, p.b.from(0, column).data, p.k));
      p.c[at] = p.addend ? p.addend[at] + sum : sum;
    }
  }
}

/// For a row-major B, which is read a few rows at a time: as many streams as a hardware prefetcher follows well.
inline void multiply_by_rows(const Product& p) {
  constexpr int64_t streams = 8;
  for (int64_t start = 0; start < p.k; start += streams) {
    const int64_t depth = std::min(streams, p.k - start);
    const Matrix b = p.b.from(start, 0);
    const float* addend = start == 0 ? p.addend : p.c;
    for (int64_t row = 0; row < p.m; ++row) {
      const Matrix a = p.a.from(row, start);
      const int64_t offset = row * p.c_stride;
      for_chunks(0, p.n, [&](Chunk at) WEFT_LAMBDA {
        Vec sum = zero();
        for (int64_t i = 0; i < depth; ++i) sum = hn::MulAdd(splat(*a.from(0, i).data), at(b.from(i, 0).data), sum);
        at.put(p.c + offset, addend ? sum + at(addend + offset) : sum);
      });
    }
  }
}

inline void multiply_few_rows(const Product& p) { p.b.row_major() ? multiply_by_rows(p) : multiply_by_dots(p); }

inline double exercise() {
  constexpr int64_t rounds = 100'000;
  const volatile float unknown = 0.3f;
  const Vec factor = splat(unknown);
  Vec sums[tile_rows * tile_vectors];
  WEFT_UNROLLED for (Vec& sum : sums) sum = splat(unknown);
  for (int64_t round = 0; round < rounds; ++round) {
    WEFT_UNROLLED for (Vec& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  [[maybe_unused]] volatile float sink = 0;
  WEFT_UNROLLED for (const Vec& sum : sums) sink = hn::GetLane(sum);
  return 2.0 * rounds * tile_rows * panel_width;
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
