#include "weft/train/slow_rank.h"

#include <gmock/gmock.h>

namespace weft {
namespace {

using testing::HasSubstr;

TEST(SlowRank, IsNamedOnceWhenItLagsTwiceInARowAndAgainWhenItKeepsUp) {
  SlowRankFinder finder({"a", "a", "b", "b"}, 4);
  const std::vector<double> even = {1, 1.2, 1.4, 0.9}, lagging = {1, 1.2, 2, 0.9};
  for (const auto& work_s : {even, even, lagging, even, lagging}) EXPECT_EQ(finder.judge(work_s), "");
  EXPECT_THAT(finder.judge(lagging),
              HasSubstr("rank 2 on b is slow: it works for 2 s of a step and the others for 1 s"));
  for (const auto& work_s : {lagging, lagging, even}) EXPECT_EQ(finder.judge(work_s), "");
  EXPECT_EQ(finder.judge(even), "rank 2 keeps up again");
}

TEST(SlowRank, IsComparedWithItsOwnStageIfThatHasOthers) {
  const auto verdict = [](int64_t stage_size, const std::vector<double>& work_s) {
    SlowRankFinder finder(std::vector<std::string>(work_s.size(), "a"), stage_size);
    finder.judge(work_s);
    return finder.judge(work_s);
  };
  EXPECT_EQ(verdict(2, {1, 1, 3, 3}), "");
  EXPECT_THAT(verdict(2, {1, 2, 3, 3}), HasSubstr("rank 1 "));
  EXPECT_THAT(verdict(1, {1, 1, 3}), HasSubstr("rank 2 "));
  EXPECT_EQ(verdict(1, {5}), "");
  EXPECT_EQ(verdict(2, {2e-4, 1e-4}), "");
}

}  // namespace
}  // namespace weft
