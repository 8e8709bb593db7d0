#include <gtest/gtest.h>

#include "fuzz/targets.h"
#include "weft/base/error.h"

namespace weft {

void PrintTo(const FuzzTarget& target, std::ostream* out) { *out << target.name; }

namespace {

class Parser : public testing::TestWithParam<FuzzTarget> {};

// A seed that is refused would leave the fuzzer outside the parser.
TEST_P(Parser, AcceptsItsSeeds) {
  for (const std::string& seed : GetParam().seeds()) {
    SCOPED_TRACE(testing::PrintToString(seed));
    EXPECT_NO_THROW(GetParam().run(seed));
  }
}

TEST_P(Parser, AcceptsOrRefusesDamagedInput) {
  const Seeds seeds = GetParam().seeds();
  std::minstd_rand random(1);
  int refused = 0;
  for (size_t round = 0; round < 100; ++round) {
    const std::string input = mutated(seeds[round % seeds.size()], random);
    try {
      GetParam().run(input);
    } catch (const InputError&) {
      ++refused;
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what() << ", for " << testing::PrintToString(input);
    }
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Each, Parser, testing::ValuesIn(fuzz_targets()));

}  // namespace
}  // namespace weft
