#include "weft/data/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace weft {
namespace {

std::vector<int64_t> epoch_of(const SampleOrder& order, int64_t epoch) {
  std::vector<int64_t> samples;
  for (int64_t i = 0; i < order.count; ++i) samples.push_back(order.at(epoch * order.count + i));
  return samples;
}

TEST(SampleOrder, EachEpochTakesEverySampleOnce) {
  for (const int64_t count : {1, 2, 3, 64, 65, 1000, 4097}) {
    std::vector<int64_t> in_order(count);
    std::iota(in_order.begin(), in_order.end(), 0);
    for (const int64_t epoch : {0, 1, 1'000'000'000}) {
      EXPECT_EQ(epoch_of({count, 5, false}, epoch), in_order);
      std::vector<int64_t> shuffled = epoch_of({count, 5, true}, epoch);
      std::sort(shuffled.begin(), shuffled.end());
      EXPECT_EQ(shuffled, in_order);
    }
  }
}

TEST(SampleOrder, SeedAndEpochEachChangeTheOrder) {
  EXPECT_NE(epoch_of({100, 0}, 0), epoch_of({100, 0}, 1));
  EXPECT_NE(epoch_of({100, 0}, 0), epoch_of({100, 1}, 0));
  EXPECT_NE(epoch_of({100, 0}, 1), epoch_of({100, 1}, 0));
}

TEST(SampleOrder, AnyTwoSamplesAreEquallyLikelyToComeFirst) {
  constexpr int count = 10;
  constexpr int pairs = count * (count - 1);
  constexpr int expected = 200;
  int seen[count][count] = {};
  for (uint64_t seed = 0; seed < uint64_t{pairs} * expected; ++seed) {
    const SampleOrder order{count, seed};
    ++seen[order.at(0)][order.at(1)];
  }
  double chi_squared = 0;
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b < count; ++b) chi_squared += a == b ? 0 : std::pow(seen[a][b] - expected, 2) / expected;
  }
  EXPECT_LT(chi_squared, 136);  // The 99.9th percentile for 89 degrees of freedom.
}

TEST(SampleOrder, ReachesAllOfAHugeDataset) {
  const SampleOrder order{int64_t{3} << 40, 1};
  int64_t highest = 0;
  for (int64_t position = 0; position < 100; ++position) highest = std::max(highest, order.at(position));
  EXPECT_GT(highest, order.count / 10 * 9);
  EXPECT_LT(highest, order.count);
}

}  // namespace
}  // namespace weft
