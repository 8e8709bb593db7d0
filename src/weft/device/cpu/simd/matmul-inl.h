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
#include "weft/device/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

// A tile of C, one row of B and one element of A must fit in the vector registers: 29 of 32, or 15 of 16.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr int64_t panel_width = tile_vectors * lanes;
/// Steps of k in one turn of the inner loop, which also fetches one entry of the PrefetchList.
constexpr int turn_steps = 8;

/// sums += a · b, for one row of a tile.
template <int vectors>
HWY_INLINE void add_scaled_row(const float& a, const Vec (&b)[vectors], Vec (&sums)[vectors],
                               [[maybe_unused]] bool spare_loads) {
#if HWY_TARGET == HWY_AVX3
  // A multiply-add that broadcasts from memory saves an instruction slot, which is what is scarce when another
  // hardware thread shares the core. It costs a load each time, so compilers never choose it.
  if (spare_loads) {
    WEFT_UNROLLED for (int j = 0; j < vectors; ++j) {
      asm("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sums[j].raw) : "v"(b[j].raw), "m"(a));
    }
    return;
  }
#endif
  const Vec factor = splat(a);
  WEFT_UNROLLED for (int j = 0; j < vectors; ++j) sums[j] = hn::MulAdd(factor, b[j], sums[j]);
}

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

  /// Rows of A are addressed from two pointers, three from each, which x86 does with no further arithmetic.
  HWY_INLINE void add_outer_product(const float* upper, const float* lower, int64_t a_stride, const float* b) {
    Vec b_row[vectors];
    WEFT_UNROLLED for (int j = 0; j < vectors; ++j) b_row[j] = load(b + j * lanes);
    WEFT_UNROLLED for (int i = 0; i < rows; ++i) {
      add_scaled_row((i < 3 ? upper : lower)[i % 3 * a_stride], b_row, sums[i], i % 3 == 0);
    }
  }

  HWY_INLINE void write(const float* addend, float* c, int64_t stride, int64_t last_count) {
    WEFT_UNROLLED for (int i = 0; i < rows; ++i) {
      WEFT_UNROLLED for (int j = 0; j < vectors; ++j) {
        const Chunk at{i * stride + j * lanes, j + 1 < vectors ? lanes : last_count};
        at.put(c, addend ? sums[i][j] + at(addend) : sums[i][j]);
      }
    }
  }
};

/// The tile of C at (row, column).
template <int rows, int vectors, bool a_row_major, int64_t b_stride>
void multiply_tile(const Product& p, int64_t row, int64_t column, PrefetchList ahead) {
  int64_t a_stride = a_row_major ? p.a.row_stride : 1;
  const int64_t a_step = a_row_major ? 1 : p.a.column_stride;
  const float* upper = p.a.data + row * a_stride;
  const float* lower = upper + 3 * a_stride;
  const float* b = p.b.data + (column - column % b_stride) * p.k + column % b_stride;
  Tile<rows, vectors> tile;
  tile.clear();
  const auto step = [&]() WEFT_LAMBDA {
    tile.add_outer_product(upper, a_row_major ? lower : upper + 3, a_stride, b);
    upper += a_step, lower += a_step, b += b_stride;
    // Hides the pointer's origin, or GCC keeps an offset for each step of a turn and runs out of registers.
    if (!a_row_major) asm("" : "+r"(upper));
  };
  int64_t steps = p.k;
  if constexpr (rows == tile_rows) {
    for (auto next = ahead.begin(); steps >= turn_steps; steps -= turn_steps) {
      if (next != ahead.end()) {
        __builtin_prefetch(*next, 0, 2);
        __builtin_prefetch(*next++ + prefetch_floats / 2, 0, 2);
      }
      WEFT_UNROLLED for (int i = 0; i < turn_steps; ++i) step();
    }
  }
  for (; steps > 0; --steps) step();

  const int64_t offset = row * p.c_stride + column;
  const int64_t last_count = p.n - column - (vectors - 1) * lanes;
  if (last_count < lanes)
    return tile.write(p.addend ? p.addend + offset : nullptr, p.c + offset, p.c_stride, last_count);
  if (!p.addend) return tile.write(nullptr, p.c + offset, p.c_stride, lanes);
  tile.write(p.addend + offset, p.c + offset, p.c_stride, lanes);
}

template <bool a_row_major, int64_t b_stride, size_t... index>
constexpr auto make_tile_kernels(std::index_sequence<index...>) {
  return std::array{&multiply_tile<index / tile_vectors + 1, index % tile_vectors + 1, a_row_major, b_stride>...};
}

/// Indexed by (rows − 1) · tile_vectors + (vectors − 1).
template <bool a_row_major, int64_t b_stride>
constexpr auto tile_kernels =
    make_tile_kernels<a_row_major, b_stride>(std::make_index_sequence<size_t{tile_rows} * tile_vectors>());

template <int64_t b_stride>
void multiply_tiles(const Product& p, PrefetchList ahead) {
  const auto& kernels = p.a.row_major() ? tile_kernels<true, b_stride> : tile_kernels<false, b_stride>;
  const int64_t tiles = p.m / tile_rows * ceil_div(p.n, panel_width);
  const size_t share = ahead.empty() || tiles == 0 ? 0 : ceil_div(std::ssize(ahead), tiles);
  for (int64_t row = 0; row < p.m; row += tile_rows) {
    const int64_t rows = std::min<int64_t>(tile_rows, p.m - row);
    for (int64_t column = 0; column < p.n; column += panel_width) {
      const int64_t vectors = ceil_div(std::min(panel_width, p.n - column), lanes);
      const PrefetchList part = ahead.first(std::min(share, ahead.size()));
      kernels[(rows - 1) * tile_vectors + vectors - 1](p, row, column, part);
      ahead = ahead.subspan(part.size());
    }
  }
}

inline void multiply_query_tile(const Product& p) { multiply_tiles<query_tile>(p, {}); }

inline double dot(const float* a, const float* b, int64_t n) {
  return sum_chunks(n, [&](Chunk at) WEFT_LAMBDA { return at(a) * at(b); });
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
