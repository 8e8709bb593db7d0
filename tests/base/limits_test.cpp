#include "weft/base/limits.h"

#include <nlohmann/json.hpp>

#include "support/scratch.h"
#include "weft/base/json.h"

namespace weft {
namespace {

using testing::HasSubstr;

std::string object_with_keys(int count) {
  std::string text = "{";
  for (int key = 0; key < count; ++key) text += fmt::format("\"{}\":0,", key);
  text.back() = '}';
  return text;
}

TEST(Limits, AHugeFileIsNotReadWhole) {
  const Scratch scratch;
  fs::resize_file(scratch.write("config.json", "{"), largest_whole_file + 1);
  EXPECT_THAT(refusal([&] { read_json(scratch / "config.json"); }), HasSubstr("config.json: is over 1 GiB"));
}

TEST(Limits, JsonNestsUpToTheLimit) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(deepest_nesting), "a").is_array());
  EXPECT_THAT(refusal([&] { parse_json(nested(deepest_nesting + 1), "a"); }), HasSubstr("a: nests deeper than 200"));
  EXPECT_THAT(refusal([&] { parse_large_json(nested(100'000), "a"); }), HasSubstr("a: nests deeper than 200"));
}

TEST(Limits, BracketsAndColonsInJsonStringsDoNotCount) {
  EXPECT_NO_THROW(check_json_limits(R"({"a": "\\", "b\":": "\")" + std::string(999, '[') + R"(::"})", "a", 2));
  EXPECT_NO_THROW(check_json_limits(R"([{"a": {"b": 1, "c": 2}, "d": 3}, {"a": 1, "b": 2}])", "a", 2));
  EXPECT_THROW(check_json_limits(R"({"a": "\\", "b": {"c": 1}, "d": 2})", "a", 2), InputError);
}

TEST(Limits, OnlyTheUnorderedJsonTakesVeryManyKeys) {
  const std::string text = object_with_keys(32'769);
  EXPECT_THAT(refusal([&] { parse_json(text, "a"); }), HasSubstr("a: has an object of over 32768 entries"));
  EXPECT_EQ(parse_large_json(text, "a").size(), 32'769);
}

}  // namespace
}  // namespace weft
