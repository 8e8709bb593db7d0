#include "weft/data/samples.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "weft/base/random.h"

namespace weft {
namespace {

using testing::ElementsAre;

Tokens counting_tokens(int64_t size) {
  return {[](int64_t start, std::span<int32_t> into) { std::iota(into.begin(), into.end(), start); }, size};
}

TEST(Samples, TextEndsWithAShortSampleWhoseRestDoesNotCount) {
  const Samples samples = text_samples(counting_tokens(7), 4);
  Sample sample(4);
  samples.read(1, sample);
  EXPECT_THAT(sample.inputs, ElementsAre(4, 5, 6, 0));
  EXPECT_THAT(sample.targets, ElementsAre(5, 6, 0, 0));
  EXPECT_THAT(sample.counts, ElementsAre(1, 1, 0, 0));
  EXPECT_EQ(joined({samples, blank_samples(0), blank_samples(3), samples}).counted_in(1, 100), 8);
}

/// Every list must give its samples one after another, and keep to its share all along.
void expect_shares(const std::vector<double>& weights, int64_t turns) {
  std::vector<Samples> lists;
  for (int32_t list = 0; list < std::ssize(weights); ++list) {
    lists.push_back({endless, [list](int64_t index, Sample& into) {
                       into.inputs[0] = list;
                       into.targets[0] = static_cast<int32_t>(index);
                     }});
  }
  const Samples blend = blended(lists, weights);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double slack = std::ceil(std::log2(weights.size())) / 2 + 1e-6;
  std::vector<int32_t> taken(weights.size());
  Sample sample(1);
  for (int64_t turn = 1; turn <= turns; ++turn) {
    blend.read(turn - 1, sample);
    ASSERT_EQ(sample.targets[0], taken[sample.inputs[0]]++);
    for (size_t list = 0; turn % 97 == 0 && list < weights.size(); ++list) {
      ASSERT_NEAR(taken[list], weights[list] / total * static_cast<double>(turn), slack);
    }
  }
}

TEST(Blend, ATinyWeightGetsItsShare) { expect_shares({0.001, 0.999}, 10'000); }
TEST(Blend, WeightsFarApartDoNotOverflow) { expect_shares({1e-30, 1e38, 1e-30, 1e-30}, 1000); }

TEST(Blend, ThreeHundredSourcesKeepTheirShares) {
  std::vector<double> weights;
  for (int list = 0; list < 300; ++list) weights.push_back(std::pow(random_uniform(1, list), 3) + 1e-9);
  expect_shares(weights, 30'000);
}

}  // namespace
}  // namespace weft
