#include "weft/train/grpo/exact_answer.h"

#include <gtest/gtest.h>

namespace weft {
namespace {

TEST(ExactAnswer, ComparesFinalAnswers) {
  const std::pair<const char*, const char*> same[] = {{"So it is 1,250.00 dollars.", "5 * 250 = 1250\n#### 1250"},
                                                      {"\\boxed{\\frac{1}{2}}, I think", "\\frac{1}{2}"},
                                                      {"x = -3", "-3"},
                                                      {"10-3", "3"},
                                                      {" paris. ", "Paris"}};
  for (const auto& [completion, wanted] : same) EXPECT_TRUE(has_exact_answer(completion, wanted)) << completion;
  const std::pair<const char*, const char*> other[] = {
      {"12 or 13", "12"}, {"x = -3", "3"}, {"1.5", "5"}, {"", "0"}, {"Not Paris", "Paris"}};
  for (const auto& [completion, wanted] : other) EXPECT_FALSE(has_exact_answer(completion, wanted)) << completion;
}

}  // namespace
}  // namespace weft
