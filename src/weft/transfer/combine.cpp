#include "weft/transfer/combine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "weft/base/binned.h"
#include "weft/base/floats.h"

namespace weft {
namespace {

using Terms = std::span<const std::byte* const>;

/// The vectors that every CPU has are fast enough, since the sums wait for memory.
using FloatQuad = float __attribute__((vector_size(16)));
using WordQuad = uint32_t __attribute__((vector_size(16)));

struct FourFloats {
  FloatQuad values;

  explicit FourFloats(WordQuad words) : values(std::bit_cast<FloatQuad>(words)) {}
  void operator+=(const FourFloats& other) { values += other.values; }
  WordQuad words() const { return std::bit_cast<WordQuad>(values); }
};

/// Each word holds two, which need no shuffle to become floats.
struct EightBf16s {
  static constexpr uint32_t high_half = 0xffff0000;
  FourFloats low, high;

  explicit EightBf16s(WordQuad words) : low(words << 16), high(words & high_half) {}
  void operator+=(const EightBf16s& other) {
    low += other.low;
    high += other.high;
  }
  /// To nearest even. A NaN that came from bf16 has an empty low half, so nothing carries into it.
  static WordQuad rounded(WordQuad bits) { return bits + 0x7fff + (bits >> 16 & 1); }
  WordQuad words() const { return rounded(low.words()) >> 16 | (rounded(high.words()) & high_half); }
};

/// Sums whole cache lines in registers, and returns the bytes that those cover.
template <typename Sum>
int64_t sum_lines(Terms terms, int64_t bytes, std::byte* result) {
  constexpr int64_t line = 4 * sizeof(WordQuad);
  const auto load = [](const std::byte* from, int quad) {
    WordQuad words;
    std::memcpy(&words, from + quad * sizeof words, sizeof words);
    return Sum(words);
  };
  int64_t done = 0;
  for (; done + line <= bytes; done += line) {
    const std::byte* const first = terms[0] + done;
    std::array sums = {load(first, 0), load(first, 1), load(first, 2), load(first, 3)};
    for (const std::byte* term : terms.subspan(1)) {
#pragma GCC unroll 4
      for (int quad = 0; quad < 4; ++quad) sums[quad] += load(term + done, quad);
    }
#pragma GCC unroll 4
    for (int quad = 0; quad < 4; ++quad) {
      const WordQuad words = sums[quad].words();
      std::memcpy(result + done + quad * sizeof words, &words, sizeof words);
    }
  }
  return done;
}

void sum_binned(Terms terms, int64_t count, std::byte* result) {
  for (size_t offset = 0; offset < count * sizeof(Binned); offset += sizeof(Binned)) {
    Binned sum, next;
    for (const std::byte* term : terms) {
      std::memcpy(&next, term + offset, sizeof next);
      sum = sum + next;
    }
    std::memcpy(result + offset, &sum, sizeof sum);
  }
}

float log_add_exp(float a, float b) {
  if (a == b && std::isinf(a)) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

constexpr int64_t combined_block = 64;

void combine_block(Reduction reduction, TermTypes types, Terms terms, size_t start, size_t count, std::byte* result) {
  std::array<float, combined_block> total{};
  std::array<float, combined_block> next{};
  decode_floats(types.first, terms[0] + start * byte_size(types.first), {total.data(), count});
  for (const std::byte* term : terms.subspan(1)) {
    decode_floats(types.others, term + start * byte_size(types.others), {next.data(), count});
    if (reduction == Reduction::sum) {
      for (size_t i = 0; i < combined_block; ++i) total[i] += next[i];
    } else {
      for (size_t i = 0; i < count; ++i) total[i] = log_add_exp(total[i], next[i]);
    }
  }
  encode_floats(types.result, {total.data(), count}, result + start * byte_size(types.result));
}

}  // namespace

void combine_terms(Reduction reduction, TermTypes types, Terms terms, int64_t count, std::byte* result) {
  if (types.others == DType::binned) return sum_binned(terms, count, result);
  int64_t done = 0;
  if (reduction == Reduction::sum && types.first == types.others && types.result == types.others) {
    if (types.others == DType::f32) done = sum_lines<FourFloats>(terms, 4 * count, result) / 4;
    if (types.others == DType::bf16) done = sum_lines<EightBf16s>(terms, 2 * count, result) / 2;
  }
  for (; done < count; done += combined_block) {
    combine_block(reduction, types, terms, done, std::min(combined_block, count - done), result);
  }
}

}  // namespace weft
