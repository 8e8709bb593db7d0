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
#include "weft/device/cpu/simd/by_type.h"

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

using Words = hn::RebindToUnsigned<Floats>;
using WordVec = hn::Vec<Words>;
using HalfWords = hn::Rebind<Bf16, Floats>;

/// The nearest bf16 in the upper half of each word, with ties to even. The lower half is arbitrary.
HWY_INLINE WordVec round_to_bf16(Vec value) {
  const WordVec bits = hn::BitCast(Words(), value);
  const WordVec rounded = bits + hn::Set(Words(), 0x7fff) + hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  // A carry could turn a NaN into a number.
  return hn::IfThenElse(hn::RebindMask(Words(), hn::Eq(value, value)), rounded, hn::Set(Words(), 0x7fc00000));
}

HWY_INLINE Vec widened(hn::Vec<HalfWords> halves) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}
HWY_INLINE hn::Vec<HalfWords> narrowed(Vec value) {
#if HWY_TARGET == HWY_AVX3
  if (has_bf16_conversion) {
    hn::Vec<HalfWords> halves;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(value.raw));
    return halves;
  }
#endif
  return hn::DemoteTo(HalfWords(), hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<16>(round_to_bf16(value))));
}

HWY_INLINE Vec load(const Bf16* from) { return widened(hn::LoadU(HalfWords(), from)); }
HWY_INLINE void store(Vec value, Bf16* to) { hn::StoreU(narrowed(value), HalfWords(), to); }

#if HWY_TARGET == HWY_AVX3 && !HWY_MEM_OPS_MIGHT_FAULT
// Only this target has masks for 16-bit lanes.
HWY_INLINE Vec load(const Bf16* from, int64_t count) {
  return count >= lanes ? load(from) : widened(hn::MaskedLoad(hn::FirstN(HalfWords(), count), HalfWords(), from));
}
HWY_INLINE void store(Vec value, Bf16* to, int64_t count) {
  if (count >= lanes) return store(value, to);
  hn::BlendedStore(narrowed(value), hn::FirstN(HalfWords(), count), HalfWords(), to);
}
#else
// The ends of rows are rare, and would double the code of every loop.
HWY_NOINLINE inline void widen_few(const Bf16* from, int64_t count, float* to) {
  Bf16 padded[lanes] = {};
  std::copy_n(from, count, padded);
  store(load(padded), to);
}
HWY_NOINLINE inline void narrow_few(const float* from, int64_t count, Bf16* to) {
  Bf16 padded[lanes];
  store(load(from), padded);
  std::copy_n(padded, count, to);
}

HWY_INLINE Vec load(const Bf16* from, int64_t count) {
  if (count >= lanes) return load(from);
  float wide[lanes];
  widen_few(from, count, wide);
  return load(wide);
}
HWY_INLINE void store(Vec value, Bf16* to, int64_t count) {
  if (count >= lanes) return store(value, to);
  float wide[lanes];
  store(value, wide);
  narrow_few(wide, count, to);
}
#endif

/// One vector's worth of places in any array. Only the last one of an array is partial.
struct Chunk {
  int64_t start, count;

  template <typename T>
  HWY_INLINE Vec operator()(const T* array) const {
    return load(array + start, count);
  }
  HWY_INLINE Vec operator()(FloatsIn array) const {
    return array.is_bf16() ? (*this)(array.bf16()) : (*this)(array.f32());
  }
  template <typename T>
  HWY_INLINE void put(T* array, Vec value) const {
    store(value, array + start, count);
  }
  HWY_INLINE void put(FloatsOut array, Vec value) const {
    array.is_bf16() ? put(array.bf16(), value) : put(array.f32(), value);
  }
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
