// The random numbers that kernels draw. Every device compiles this one source, so a seed gives the same run on each.
#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "weft/base/any_device.h"
#include "weft/base/random.h"

namespace weft {

/// What Box and Muller's transform takes: a number in (0, 1], and an angle.
WEFT_ANY_DEVICE inline std::array<float, 2> uniform_and_angle(uint64_t key, int64_t pair) {
  const uint64_t bits = random_bits(key, pair);
  return {static_cast<float>(static_cast<int64_t>(bits >> 24) + 1) * 0x1p-40f,
          static_cast<float>(bits & 0xffffff) * (0x1p-23f * std::numbers::pi_v<float>)};
}

/// Elements 2 · pair and 2 · pair + 1 of a standard normal tensor. The CPU's vector code has its own form of this.
WEFT_ANY_DEVICE inline std::array<float, 2> normal_pair(uint64_t key, int64_t pair) {
  const auto [uniform, angle] = uniform_and_angle(key, pair);
  const float radius = std::sqrt(-2 * std::log(uniform));
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

/// Keeps element `column` of a row if a hash of the row's key and the column is at least `threshold`.
struct DropoutRule {
  uint32_t threshold = 0;
  float kept_scale = 1;
};

constexpr DropoutRule dropout_rule(float probability) {
  if (probability >= 1) return {UINT32_MAX, 0};
  return {static_cast<uint32_t>(probability * 0x1p32), 1 / (1 - probability)};
}

/// A token has one row of elements, or in attention one for each head.
constexpr uint32_t dropout_row_key(uint64_t salt, int32_t token_key, int64_t global_head = 0) {
  return static_cast<uint32_t>(random_bits(random_bits(static_cast<uint32_t>(token_key), salt), global_head));
}

/// The hash is MurmurHash3's finaliser. The CPU's vector code has its own form of it, with these factors.
namespace dropout_hash {
inline constexpr uint32_t column_step = 0x9e3779b9, first_factor = 0x85ebca6b, second_factor = 0xc2b2ae35;
}  // namespace dropout_hash

constexpr uint32_t column_bits(uint32_t row_key, uint32_t column) {
  uint32_t bits = row_key + column * dropout_hash::column_step;
  bits = (bits ^ (bits >> 16)) * dropout_hash::first_factor;
  bits = (bits ^ (bits >> 13)) * dropout_hash::second_factor;
  return bits ^ (bits >> 16);
}

/// What dropout multiplies by: 0, or the scale of kept elements.
constexpr float dropout_factor(DropoutRule rule, uint32_t row_key, uint32_t column) {
  return column_bits(row_key, column) < rule.threshold ? 0 : rule.kept_scale;
}

/// In (0, 1). A token's noise in a draw is −log(1 − this), and the token with the most weight for its noise wins.
constexpr float draw_uniform(uint32_t key, uint32_t token) {
  return (static_cast<float>(column_bits(key, token)) + 0.5f) * 0x1.fffffep-33f;
}

}  // namespace weft
