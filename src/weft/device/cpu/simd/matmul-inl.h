// Covers a product with tiles, and packs B to match.
#if defined(WEFT_SIMD_MATMUL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_MATMUL_INL
#undef WEFT_SIMD_MATMUL_INL
#else
#define WEFT_SIMD_MATMUL_INL
#endif

#include "weft/base/shape.h"
#include "weft/device/cpu/simd/copy-inl.h"
#include "weft/device/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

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

template <int64_t b_stride, int widest>
void multiply_either_order(const Product& p, RegionDealer& ahead) {
  if (p.a.row_major()) return multiply_rows<Form<true, b_stride, widest>>(p, 0, ahead);
  multiply_rows<Form<false, b_stride, widest>>(p, 0, ahead);
}

inline void multiply_panels(const Product& p, std::span<const Region> ahead) {
  RegionDealer dealer(ahead, p.m / tile_rows * ceil_div(p.n, panel_width), p.k / turn_steps);
  multiply_either_order<panel_width, tile_vectors>(p, dealer);
}

inline void multiply_query_tile(const Product& p) {
  RegionDealer nothing({}, 0, 0);
  multiply_either_order<query_tile, 2>(p, nothing);
}

/// Reads B in about the order of memory, since the first block of a product has not been fetched ahead.
inline void pack_panels(const AnyProduct& p, float* panels) {
  const int64_t band = p.b.row_major() ? 8 : p.k;
  for (int64_t row = 0; row < p.k; row += band) {
    float* panel = panels + row * panel_width;
    for (int64_t column = 0, width = 0; column < p.n; column += width, panel += p.k * panel_width) {
      width = next_width(p.n - column, tile_vectors);
      copy(p.b.from(row, column), std::min(band, p.k - row), width, panel, panel_width);
    }
  }
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
