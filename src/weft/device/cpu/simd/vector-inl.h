// The vector type of one instruction set, and loops over arrays of any length.
#if defined(WEFT_SIMD_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_SIMD_VECTOR_INL
#undef WEFT_SIMD_VECTOR_INL
#else
#define WEFT_SIMD_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "weft/device/cpu/simd.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define WEFT_UNROLLED _Pragma("GCC unroll 32")
// A lambda does not inherit the instruction set of the function around it.
#define WEFT_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr int64_t lanes = hn::MaxLanes(Floats());

HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vec zero() { return hn::Zero(Floats()); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Floats(), to); }

/// Reads only the first `count` floats, or a whole vector if that is less. The other lanes are zero.
HWY_INLINE Vec load(const float* from, int64_t count) {
  if (count >= lanes) return load(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float padded[lanes] = {};
  std::copy_n(from, count, padded);
  return load(padded);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#endif
}

HWY_INLINE void store(Vec value, float* to, int64_t count) {
  if (count >= lanes) return store(value, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float padded[lanes];
  store(value, padded);
  std::copy_n(padded, count, to);
#else
  hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), to);
#endif
}

/// One vector's worth of places in any array. Only the last one of an array is partial.
struct Chunk {
  int64_t start, count;

  HWY_INLINE Vec operator()(const float* array) const { return load(array + start, count); }
  HWY_INLINE void put(float* array, Vec value) const { store(value, array + start, count); }
  /// For long arrays that come from memory: hardware prefetchers stop at each 4 KiB page.
  template <typename... Arrays>
  HWY_INLINE void fetch_ahead(Arrays... arrays) const {
    (__builtin_prefetch(arrays + start + 512, 0, 2), ...);
  }
  /// Replaces the lanes past the array's end.
  HWY_INLINE Vec pad(Vec value, Vec padding) const {
    return count >= lanes ? value : hn::IfThenElse(hn::FirstN(Floats(), count), value, padding);
  }
};

template <typename Body>
HWY_INLINE void for_chunks(int64_t begin, int64_t end, const Body& body) {
  for (; begin + lanes <= end; begin += lanes) body(Chunk{begin, lanes});
  if (begin < end) body(Chunk{begin, end - begin});
}

/// Adds up the vectors that `term` returns. Short runs are summed in f32 and their totals in f64, so that the error
/// does not grow with n.
template <typename Term>
HWY_INLINE double sum_chunks(int64_t n, const Term& term) {
  constexpr int64_t run = 64 * lanes;
  double total = 0;
  for (int64_t begin = 0; begin < n; begin += run) {
    Vec sum = zero();
    for_chunks(begin, std::min(n, begin + run), [&](Chunk at) WEFT_LAMBDA { sum += at.pad(term(at), zero()); });
    total += hn::GetLane(hn::SumOfLanes(Floats(), sum));
  }
  return total;
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
