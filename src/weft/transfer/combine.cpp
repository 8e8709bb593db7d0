#include "weft/transfer/combine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "weft/base/binned.h"
#include "weft/base/floats.h"

namespace weft {
namespace {

using Terms = std::span<const std::byte* const>;

/// The vectors that every CPU has are fast enough, since the sums wait for memory.
using FloatQuad = float __attribute__((vector_size(16)));

/// Sums whole cache lines in registers, and then the rest.
void sum_floats(Terms terms, int64_t count, std::byte* result) {
  constexpr int64_t line = 16;
  const auto load = [](const std::byte* from, int quad) {
    FloatQuad value;
    std::memcpy(&value, from + quad * sizeof value, sizeof value);
    return value;
  };
  int64_t done = 0;
  for (; done + line <= count; done += line) {
    const size_t offset = done * sizeof(float);
    std::array<FloatQuad, 4> sums;
#pragma GCC unroll 4
    for (int quad = 0; quad < 4; ++quad) sums[quad] = load(terms[0] + offset, quad);
    for (const std::byte* term : terms.subspan(1)) {
#pragma GCC unroll 4
      for (int quad = 0; quad < 4; ++quad) sums[quad] += load(term + offset, quad);
    }
#pragma GCC unroll 4
    for (int quad = 0; quad < 4; ++quad) {
      const FloatQuad sum = sums[quad];
      std::memcpy(result + offset + quad * sizeof sum, &sum, sizeof sum);
    }
  }
  for (size_t offset = done * sizeof(float); offset < count * sizeof(float); offset += sizeof(float)) {
    float sum = 0;
    std::memcpy(&sum, terms[0] + offset, sizeof sum);
    for (const std::byte* term : terms.subspan(1)) {
      float next = 0;
      std::memcpy(&next, term + offset, sizeof next);
      sum += next;
    }
    std::memcpy(result + offset, &sum, sizeof sum);
  }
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
  if (reduction == Reduction::sum && types.others == DType::f32) return sum_floats(terms, count, result);
  for (int64_t done = 0; done < count; done += combined_block) {
    combine_block(reduction, types, terms, done, std::min(combined_block, count - done), result);
  }
}

}  // namespace weft
