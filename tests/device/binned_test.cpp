// Binned sums on every instruction set: that no order or grouping shows, and how near they come to sums in double.
#include "weft/base/binned.h"

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "weft/base/random.h"
#include "weft/device/cpu/simd.h"

namespace weft {
namespace {

constexpr int64_t binned_width = 203;
using BinnedTerms = std::vector<std::vector<float>>;

/// Each is up to `size`, times a power of two within `spread`.
BinnedTerms random_binned_terms(int64_t count, double size, int spread) {
  BinnedTerms terms(count, std::vector<float>(binned_width));
  for (int64_t term = 0; term < count; ++term) {
    for (int64_t i = 0; i < binned_width; ++i) {
      const double exponent = spread * (2 * random_uniform(term, i + binned_width) - 1);
      terms[term][i] = static_cast<float>((2 * random_uniform(term, i) - 1) * size * std::exp2(exponent));
    }
  }
  return terms;
}

/// Of `count` terms, from `first` on in steps of `step`.
std::vector<Binned> binned_sums(const Simd& simd, const BinnedTerms& terms, int64_t first, int64_t step,
                                int64_t count) {
  std::vector<Binned> sums(binned_width, {~0U, ~0U});
  for (int64_t i = 0; i < count; ++i)
    simd.add_binned(terms[first + i * step].data(), Binned::digit_bits(std::ssize(terms)), i == 0, sums.data(),
                    binned_width);
  return sums;
}

std::vector<float> rounded_binned_sums(const Simd& simd, const BinnedTerms& terms) {
  std::vector<float> totals(binned_width);
  simd.round_binned(binned_sums(simd, terms, 0, 1, std::ssize(terms)).data(), Binned::digit_bits(std::ssize(terms)),
                    totals.data(), binned_width);
  return totals;
}

TEST(BinnedSums, DependOnNoOrderOrGrouping) {
  for (const int64_t count : {6, 3000}) {
    const BinnedTerms terms = random_binned_terms(count, 1e-9, count == 6 ? 70 : 20);
    const std::vector<Binned> in_order = binned_sums(*supported_simd().front(), terms, 0, 1, count);
    for (const Simd* simd : supported_simd()) {
      EXPECT_EQ(binned_sums(*simd, terms, count - 1, -1, count), in_order) << simd->name;
      std::vector<Binned> merged(binned_width);
      for (const int64_t rank : {2, 0, 1})
        std::ranges::transform(merged, binned_sums(*simd, terms, rank, 3, count / 3), merged.begin(), std::plus());
      EXPECT_EQ(merged, in_order) << simd->name;
    }
  }
}

TEST(BinnedSums, AreAsAccurateAsFp32AtAnyNorm) {
  for (const auto& [count, bound] : {std::pair(8, 0x1p-23), {60, 0x1p-22}, {250, 0x1p-20}}) {
    for (int exponent = -50; exponent <= 20; ++exponent) {
      const BinnedTerms terms = random_binned_terms(count, std::exp2(exponent), 0);
      const std::vector<float> totals = rounded_binned_sums(*supported_simd().front(), terms);
      double error = 0, norm = 0;
      for (int64_t i = 0; i < binned_width; ++i) {
        double right = 0;
        for (const std::vector<float>& term : terms) right += term[i];
        error = std::hypot(error, totals[i] - right);
        norm = std::hypot(norm, right);
      }
      EXPECT_LT(error / norm, bound) << count << " terms up to 2^" << exponent;
    }
  }
}

TEST(BinnedSums, HoldTheMostTermsOfAnySizeOrBecomeNaN) {
  for (const Simd* simd : supported_simd()) {
    std::vector<float> term(binned_width);
    for (int i = 0; i < binned_width; ++i)
      term[i] = std::nextafter(std::ldexp(i % 2 == 0 ? 1.0F : -1.0F, i / 2 - 35), 0.0F);
    term[0] = NAN;
    term[1] = -INFINITY;
    BinnedTerms terms(255, term);
    terms[7][2] = 0x1p64F;
    const std::vector<float> totals = rounded_binned_sums(*simd, terms);
    for (int i = 0; i < binned_width; ++i) {
      if (i <= 2 || std::abs(term[i]) >= 0x1p64F) {
        EXPECT_TRUE(std::isnan(totals[i])) << simd->name << i;
      } else {
        EXPECT_NEAR(totals[i] / (255.0 * term[i]), 1, 0x1p-21) << simd->name << i;
      }
    }
  }
}

}  // namespace
}  // namespace weft
